#pragma once

#include <string_view>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/operation.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// An assertion throws InvalidArgument with its message as soon as it is known to fail: at once in
// eager code, and while recording if constants or static shapes tell. In a traced function, a
// branch or a loop body it runs with them. Elsewhere in a Graph, run it or depend on it.

/// Asserts that all of the bool tensor `condition` holds. The error shows the values of `shown`.
Operation assert_that(const Tensor& condition, std::string_view message,
                      const std::vector<Tensor>& shown = {});

/// Asserts that a == b for all elements, which broadcast.
Operation assert_equal(Operand a, Operand b, std::string_view message = {});

/// Asserts that a < b for all elements.
Operation assert_less(Operand a, Operand b, std::string_view message = {});

/// Asserts that a <= b for all elements.
Operation assert_less_equal(Operand a, Operand b, std::string_view message = {});

/// Asserts that all elements are above 0.
Operation assert_positive(const Tensor& x, std::string_view message = {});

/// Asserts that `x` has `rank` axes, a number or an integer scalar.
Operation assert_rank(const Tensor& x, Operand rank, std::string_view message = {});

/// Asserts that `x` has `rank` axes or more.
Operation assert_rank_at_least(const Tensor& x, Operand rank, std::string_view message = {});

/// `x`, as an op that throws InvalidArgument with `message` if it holds a NaN or an infinity.
Tensor check_finite(const Tensor& x, std::string_view message);

}  // namespace reel
#pragma GCC visibility pop
