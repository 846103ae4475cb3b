// What convolution and pooling share.
#pragma once

#include <reel/convolution.hpp>

#include "core/op_attributes.hpp"

namespace reel::detail {

// Checks the options of an op over images of `rank` axes. `function` names it in errors.
WindowAttributes window_attributes(std::string_view function, int rank, const PerAxis& window,
                                   const ConvOptions& options);

// [batch, windows..., channels] for `image`, which must have the rank that `attributes` are for.
Shape windowed_shape(const Shape& image, const Shape& window, const WindowAttributes& attributes,
                     std::int64_t channels);

}  // namespace reel::detail
