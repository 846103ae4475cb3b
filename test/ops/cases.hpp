// Going through the op table, for the tests that every row must pass.
#pragma once

#include "ops/table.hpp"

namespace reel::test {

const Rows& all_rows();

enum class Cases : std::uint8_t { samples, all };

void for_each_case(Cases cases, const std::function<void(const Row&, const Tensors&)>& test);

// With the floating-point ones as `dtype`.
Tensors as_type(Tensors inputs, DType dtype);

// Rounding errors grow with the number of terms that are summed into a result.
double tolerance_for(const Row& row, DType dtype, const Tensors& inputs);

std::vector<std::size_t> floating_positions(const Tensors& inputs);

// A scalar that depends on every element of the result, and is not linear in any.
Function scalar_of(const Function& call, const Tensors& inputs);

Function derivative_of(const Function& scalar, std::size_t position);

// The row's call, then its first and second derivatives.
std::vector<Function> call_and_derivatives(const Row& row, const Tensors& inputs);

// Of the same type and rank, with unknown extents.
Tensor placeholder_like(const Tensor& x);

}  // namespace reel::test
