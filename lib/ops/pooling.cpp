#include <reel/convolution.hpp>

#include <algorithm>

#include "ops/all.hpp"
#include "ops/window.hpp"

namespace reel {
namespace detail {
namespace {

Spec pooled_spec(const Tensor& x, Attributes attributes) {
  require(x, Accepts::floats);
  const auto& windows = attributes.as<WindowAttributes>();
  if (windows.window.size() > INT32_MAX) fail("the window {} has too many cells", windows.window);
  for (int axis = 0; axis < windows.window.rank(); ++axis) {
    if (std::max(windows.pad_before[axis], windows.pad_after[axis]) >= windows.window[axis]) {
      fail("the padding must be smaller than the window, {}", windows.window);
    }
  }
  return {x.dtype(), windowed_shape(x.shape(), windows.window, windows, x.shape()[-1])};
}

}  // namespace

extern const Primitive max_pool_pick_op;

// (x, dy) -> dx: adds each element of dy at the place of its window's maximum.
REEL_PRIMITIVE(max_pool_grad_op){
    .name = "MaxPoolGrad",
    .function = "max_pool",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_shape(in[1], pooled_spec(in[0], attributes).shape, "the gradient");
          out.push_back({in[0].dtype(), in[0].shape()});
        },
    .gradient =
        [](Backward& b) {
          b.give(0, [&] { return filled_like(b.in(), 0); });
          b.give(1, [&] { return apply(max_pool_pick_op, {b.in(), b.grad()}, b.attributes); });
        },
    .keeps = Keeps::inputs,
};

// (x, z) -> the element of z at the place of each window's maximum in x.
REEL_PRIMITIVE(max_pool_pick_op){
    .name = "MaxPoolGradGrad",
    .function = "max_pool",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_shape(in[1], in[0].shape(), "the gradient");
          out.push_back(pooled_spec(in[0], attributes));
        },
    .gradient =
        [](Backward& b) {
          b.give(0, [&] { return filled_like(b.in(), 0); });
          b.give(1, [&] { return apply(max_pool_grad_op, {b.in(), b.grad()}, b.attributes); });
        },
    .keeps = Keeps::inputs,
};

REEL_PRIMITIVE(max_pool_op){
    .name = "MaxPool",
    .function = "max_pool",
    .infer = [](Inputs in, Attributes attributes,
                Specs& out) { out.push_back(pooled_spec(in[0], attributes)); },
    .gradient =
        [](Backward& b) {
          b.results[0] = apply(max_pool_grad_op, {b.in(), b.grad()}, b.attributes);
        },
    .keeps = Keeps::inputs,
};

}  // namespace detail

Tensor max_pool(const Tensor& x, const PerAxis& window, const PoolOptions& options) {
  using namespace detail;
  const ConvOptions steps{.strides = options.strides.value_or(window), .padding = options.padding};
  return apply(max_pool_op, {x}, window_attributes("max_pool", x.rank(), window, steps));
}

}  // namespace reel
