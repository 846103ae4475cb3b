#pragma once

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of `cumsum` and `cumprod`.
struct CumulativeOptions {
  bool exclusive = false;  ///< Leave each element out of its own result.
  bool reverse = false;    ///< Run from the end of the axis.
};

/// Running sums along `axis`. They are kept in 64 bits, so long ones do not drift.
Tensor cumsum(const Tensor& x, int axis = 0, const CumulativeOptions& options = {});

/// Running products along `axis`. The gradient is right where there are zeros too.
Tensor cumprod(const Tensor& x, int axis = 0, const CumulativeOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
