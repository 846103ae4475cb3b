// Opt-in: lets fmt print tensors, shapes, types and devices.
#pragma once

#include <fmt/format.h>

#include <concepts>

#include <reel/tensor.hpp>

FMT_BEGIN_NAMESPACE
template <typename T, typename Char>
struct is_range;

/// Keeps fmt/ranges.h from formatting a shape as a plain list.
template <>
struct is_range<reel::Shape, char> : std::false_type {};
FMT_END_NAMESPACE

/// Formats as `reel::to_string` does.
template <class T>
  requires(std::same_as<T, reel::Tensor> || std::same_as<T, reel::Shape> ||
           std::same_as<T, reel::DType> || std::same_as<T, reel::Device>)
struct fmt::formatter<T> {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", reel::to_string(value));
  }
};
