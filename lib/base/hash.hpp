// Hashes for the keys of caches. Equal values have equal hashes, and equality has the last word.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <ranges>
#include <string_view>
#include <type_traits>

namespace reel::detail {

constexpr std::uint64_t mixed_hash(std::uint64_t hash, std::uint64_t more) {
  return std::rotl(hash * 0x9E3779B97F4A7C15, 29) + more;
}

// A struct with padding, floats or containers counts only if it has a member `hash()`.
template <class T>
std::uint64_t hash_of(const T& value) {
  if constexpr (requires { value.hash(); }) {
    return value.hash();
  } else if constexpr (requires { std::hash<T>{}(value); }) {
    return std::hash<T>{}(value);
  } else if constexpr (requires { value.second; }) {
    return mixed_hash(hash_of(value.first), hash_of(value.second));
  } else if constexpr (std::ranges::range<T>) {
    std::uint64_t hash = 0;
    for (const auto& item : value) hash = mixed_hash(hash, hash_of(item));
    return hash;
  } else if constexpr (std::has_unique_object_representations_v<T>) {
    return hash_of(std::string_view(reinterpret_cast<const char*>(&value), sizeof value));
  } else {
    return 0;
  }
}

template <class... Parts>
  requires(sizeof...(Parts) > 1)
std::uint64_t hash_of(const Parts&... parts) {
  std::uint64_t hash = 0;
  ((hash = mixed_hash(hash, hash_of(parts))), ...);
  return hash;
}

}  // namespace reel::detail
