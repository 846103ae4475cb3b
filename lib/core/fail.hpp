// Formatted errors and warnings.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include <reel/dtype.hpp>
#include <reel/error.hpp>
#include <reel/shape.hpp>

namespace reel::detail {

template <class Kind = InvalidArgument, class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Arguments...> format,
                                                 Arguments&&... arguments) {
  throw Kind(fmt::format(format, std::forward<Arguments>(arguments)...));
}

void warn(std::string_view message);

template <class T>
struct FormatAsString {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", reel::to_string(value));
  }
};

}  // namespace reel::detail

template <>
struct fmt::formatter<reel::Shape> : reel::detail::FormatAsString<reel::Shape> {};

template <>
struct fmt::formatter<reel::DType> : reel::detail::FormatAsString<reel::DType> {};
