#include "base/plugin.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/fail.hpp"

namespace reel::detail {

void* open_library(const std::string& path, std::string_view complaint) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail<NotFound>("{} ({})", complaint, dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  return library;
}

std::optional<std::string> from_environment(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr || *text == '\0' ? std::nullopt : std::optional<std::string>(text);
}

std::string beside_library(const char* name) {
  static constexpr char in_library = 0;
  Dl_info own{};
  if (dladdr(&in_library, &own) == 0 || own.dli_fname == nullptr) {
    return name;
  }
  const auto beside = std::filesystem::path(own.dli_fname).replace_filename(name);
  std::error_code ignored;
  return std::filesystem::exists(beside, ignored) ? std::filesystem::absolute(beside).string()
                                                  : name;
}

}  // namespace reel::detail
