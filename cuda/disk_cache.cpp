#include "disk_cache.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/plugin.hpp"

namespace reel::detail::gpu {
namespace {

std::string digest_of(std::string_view text) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(text));
}

std::optional<std::filesystem::path> cache_file(std::string_view key) {
  for (const auto& [variable, below] : {std::pair{"REEL_CACHE_DIR", "cuda"},
                                        {"XDG_CACHE_HOME", "reel/cuda"},
                                        {"HOME", ".cache/reel/cuda"}}) {
    if (const std::optional<std::string> folder = from_environment(variable)) {
      return std::filesystem::path(*folder) / below / digest_of(key);
    }
  }
  return std::nullopt;
}

// The whole key is stored, since two may have one digest.
std::string head_of(std::string_view key, std::string_view value) {
  return fmt::format("{}\n{}\n", key, digest_of(value));
}

}  // namespace

std::optional<std::string> read_cached(std::string_view key) {
  const auto path = cache_file(key);
  if (!path) {
    return std::nullopt;
  }
  std::ostringstream bytes;
  bytes << std::ifstream(*path, std::ios::binary).rdbuf();
  const std::string entry = std::move(bytes).str();
  std::string value = entry.substr(std::min(entry.size(), head_of(key, "").size()));
  return entry.starts_with(head_of(key, value)) ? std::optional(std::move(value)) : std::nullopt;
}

void write_cached(std::string_view key, std::string_view value) {
  const auto path = cache_file(key);
  if (!path) {
    return;
  }
  // Other processes may read it meanwhile, so it appears whole.
  const std::string draft = fmt::format("{}.{:x}", path->string(), std::random_device()());
  std::error_code error;
  std::filesystem::create_directories(path->parent_path(), error);
  std::ofstream(draft, std::ios::binary) << head_of(key, value) << value;
  std::filesystem::rename(draft, *path, error);
  if (error) {
    std::filesystem::remove(draft, error);
  }
}

}  // namespace reel::detail::gpu
