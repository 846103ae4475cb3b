#include <reel/option_scope.hpp>

#include <vector>

namespace reel::detail {
namespace {

thread_local std::vector<std::pair<const std::type_info*, const void*>> open_options;

}  // namespace

void push_options(const std::type_info& type, const void* options) {
  open_options.emplace_back(&type, options);
}

void pop_options(const void* options) {
  std::erase_if(open_options, [&](const auto& open) { return open.second == options; });
}

const void* innermost_options(const std::type_info& type) {
  const void* found = nullptr;
  for (const auto& [open_type, options] : open_options) {
    found = *open_type == type ? options : found;
  }
  return found;
}

}  // namespace reel::detail
