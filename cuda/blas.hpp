#pragma once

#include "epilogue.hpp"

namespace reel::detail::gpu {

// `a` and `b` have a matrix for each of `out`'s, and nothing is empty. False, with nothing done,
// for types, sizes and epilogues that cuBLASLt does not take.
bool multiply_by_cublas(const Array& a, const Array& b, const Array& out, const Finish& finish);

}  // namespace reel::detail::gpu
