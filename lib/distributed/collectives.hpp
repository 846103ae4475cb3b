// A sum over the ranks that goes on while other ops run.
#pragma once

#include <string>

#include <reel/tensor.hpp>

namespace reel::detail {

// `x` is float32 or float64. Only `finish_all_reduce` may be given the result.
Tensor start_all_reduce(const Tensor& x, std::string name);

Tensor finish_all_reduce(const Tensor& started);

}  // namespace reel::detail
