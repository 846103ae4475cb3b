#pragma once

#include "core/array.hpp"

namespace reel::detail::gpu {

// `a` and `b` have a matrix for each of `out`'s, and nothing is empty. False, with nothing done,
// for types and sizes that cuBLAS does not take.
bool multiply_by_cublas(const Array& a, const Array& b, const Array& out);

}  // namespace reel::detail::gpu
