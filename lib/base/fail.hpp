// Formatted errors and warnings.
#pragma once

#include <fmt/format.h>

#include <new>
#include <string>
#include <string_view>
#include <utility>

#include <reel/error.hpp>

namespace reel::detail {

template <class Kind = InvalidArgument, class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Arguments...> format,
                                                 Arguments&&... arguments) {
  throw Kind(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// For a `std::bad_alloc` from a container whose size comes from a tensor.
[[noreturn, gnu::cold]] inline void fail_without_memory(std::string_view function) {
  fail<ResourceExhausted>("{}{}out of memory", function, function.empty() ? "" : ": ");
}

void warn(std::string_view message);

// For destructors and threads, where an error from the handler would end the process.
inline void try_to_warn(std::string_view message) noexcept {
  try {
    warn(message);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is no one left to tell
  }
}

}  // namespace reel::detail
