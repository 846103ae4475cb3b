#pragma once

#include <string>

#include <reel/tensor.hpp>

namespace reel::detail {

// Pixels, with their channels last, as uint8. With no negative value, the largest becomes 255.
// Otherwise 0 becomes 128.
Tensor as_bytes(const Tensor& pixels);

// The file for uint8 [height, width, 1, 3 or 4].
std::string png_of(const Tensor& image);

}  // namespace reel::detail
