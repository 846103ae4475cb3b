#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#pragma GCC visibility push(default)
namespace reel {

class Tensor;

namespace detail {
struct Access;
}

/// NumPy's `start:stop:step`. Negative bounds count from the end, and bounds past an end are
/// clamped.
///
///     x(Slice{1, 3}, Slice{.step = -1});  // x[1:3, ::-1]
struct Slice {
  std::optional<std::int64_t> start{};  ///< The first position; by default, the near end.
  std::optional<std::int64_t> stop{};   ///< The position not reached; by default, the far end.
  std::int64_t step = 1;                ///< Not zero.
};

/// The type of `ellipsis`.
struct Ellipsis {};
/// As an index, stands for all the axes that are not named: NumPy's `...`.
inline constexpr Ellipsis ellipsis;

/// The type of `newaxis`.
struct NewAxis {};
/// As an index, adds an axis of extent 1.
inline constexpr NewAxis newaxis;

/// One item of an index expression. A position drops its axis.
class Index {
 public:
  /// Integer positions, or a bool mask over as many axes as it has.
  Index(const Tensor& positions);
  /// A range of positions.
  Index(Slice slice) : value_(slice) {}
  /// `ellipsis`.
  Index(Ellipsis rest) : value_(rest) {}
  /// `newaxis`.
  Index(NewAxis added) : value_(added) {}
  /// `x(true)` is a slip, not position 1.
  Index(bool) = delete;
  /// A position; negative ones count from the end.
  template <std::integral T>
  Index(T position) : value_(static_cast<std::int64_t>(position)) {}

 private:
  friend struct detail::Access;
  std::variant<std::int64_t, Slice, Ellipsis, NewAxis, std::shared_ptr<const Tensor>> value_;
};

}  // namespace reel
#pragma GCC visibility pop
