// A kernel cannot throw. It notes the first bad value that it meets, and the next read throws.
#pragma once

namespace reel::detail::gpu {

struct Fault {
  enum Kind : unsigned char {
    none,
    gather_index,
    scatter_index,
    index,
    label,
    divisor,
    exponent,
    bounds,
    true_count,
    singular,
    singular_triangle,
    indefinite,
    eigh_iteration,
    svd_iteration
  };

  int kind = none;
  long long value = 0;
  long long limit = 0;
};

}  // namespace reel::detail::gpu
