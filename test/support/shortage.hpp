// For tests in which memory is short.
#pragma once

#include <sys/resource.h>

#include "base/sanitizers.hpp"
#include "support/support.hpp"

namespace reel::test {

inline constexpr bool has_plain_allocator = !detail::address_sanitizer && !detail::thread_sanitizer;

inline std::int64_t kilobytes_of(const std::string& key) {
  const std::string status = read_file("/proc/self/status");
  return std::stoll(status.substr(status.find(key) + key.size()));
}

// In a child that can map only `kilobytes` more.
inline bool holds_with_room(std::int64_t kilobytes, const std::function<bool()>& action) {
  return holds_in_child([&] {
    const auto most = static_cast<rlim_t>(kilobytes_of("VmSize:") + kilobytes) << 10;
    const rlimit limit{most, most};
    return setrlimit(RLIMIT_AS, &limit) == 0 && action();
  });
}

}  // namespace reel::test
