// Checks of the widths that layers are built for.
#pragma once

#include <reel/variable.hpp>

#include "ops/all.hpp"

namespace reel::detail {

inline std::int64_t channels_of(const Tensor& x, std::string_view layer) {
  if (x.rank() < 1 || x.shape()[-1] == unknown) {
    fail("{}: the last extent of the input must be known, got {}", layer, describe(x));
  }
  return x.shape()[-1];
}

// A convolution would quietly take a multiple of the channels as groups, and other ops broadcast.
inline void require_channels(const Tensor& x, const Variable& variable, std::int64_t channels) {
  if (x.rank() > 0 && x.shape()[-1] == channels) return;
  fail("the layer of \"{}\" was built for {} channels, but the input is {}", variable.name(),
       channels, describe(x));
}

}  // namespace reel::detail
