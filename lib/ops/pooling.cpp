// Pooling and patches, each with the transpose that is its gradient.
#include <reel/convolution.hpp>

#include <algorithm>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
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

Spec patches_spec(const Tensor& x, Attributes attributes) {
  require(x, Accepts::floats);
  const auto& windows = attributes.as<WindowAttributes>();
  Shape patch = windows.window;
  patch.push_back(x.shape()[-1]);
  return {x.dtype(), windowed_shape(x.shape(), windows.window, windows, patch.size())};
}

using WindowRule = Spec (*)(const Tensor& x, Attributes);

// x -> y, a linear map.
template <WindowRule rule, const Primitive& transposed>
constexpr Primitive over_windows(Opcode opcode, std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer = [](Inputs in, Attributes attributes,
                      Specs& out) { out.push_back(rule(in[0], attributes)); },
          .gradient =
              [](Backward& b) {
                b.results[0] = apply(transposed, {b.grad(), shape_of(b.in())}, b.attributes);
              },
          .keeps = Keeps::shapes};
}

// (dy, the shape of x) -> dx
template <WindowRule rule, const Primitive& forward>
constexpr Primitive back_over_windows(Opcode opcode, std::string_view name,
                                      std::string_view function) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer =
              [](Inputs in, Attributes attributes, Specs& out) {
                out.push_back({in[0].dtype(), shape_from(in[1])});
                require_shape(in[0], rule(symbol(out[0]), attributes).shape, "the gradient");
              },
          .gradient = [](Backward& b) { b.results[0] = apply(forward, {b.grad()}, b.attributes); },
          .keeps = Keeps::shapes};
}

Tensor pool(const Primitive& primitive, const Tensor& x, const PerAxis& window,
            const PoolOptions& options) {
  const ConvOptions steps{.strides = options.strides.value_or(window), .padding = options.padding};
  return apply(primitive, {x}, window_attributes(primitive.function, x.rank(), window, steps));
}

}  // namespace

REEL_PRIMITIVE(avg_pool_op) = over_windows<pooled_spec, avg_pool_grad_op>(Opcode::avg_pool,
                                                                          "AvgPool", "avg_pool");
REEL_PRIMITIVE(avg_pool_grad_op) =
    back_over_windows<pooled_spec, avg_pool_op>(Opcode::avg_pool_grad, "AvgPoolGrad", "avg_pool");
REEL_PRIMITIVE(patches_op) = over_windows<patches_spec, patches_grad_op>(Opcode::patches,
                                                                         "ExtractImagePatches",
                                                                         "patches");
REEL_PRIMITIVE(patches_grad_op) = back_over_windows<patches_spec, patches_op>(
    Opcode::patches_grad, "ExtractImagePatchesGrad", "patches");

// (x, dy) -> dx: adds each element of dy at the place of its window's maximum.
REEL_PRIMITIVE(max_pool_grad_op){
    .name = "MaxPoolGrad",
    .function = "max_pool",
    .opcode = Opcode::max_pool_grad,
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
    .opcode = Opcode::max_pool_pick,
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
    .opcode = Opcode::max_pool,
    .infer = [](Inputs in, Attributes attributes,
                Specs& out) { out.push_back(pooled_spec(in[0], attributes)); },
    .gradient =
        [](Backward& b) {
          b.results[0] = apply(max_pool_grad_op, {b.in(), b.grad()}, b.attributes);
        },
    .keeps = Keeps::inputs,
};

}  // namespace detail

using namespace detail;

Tensor max_pool(const Tensor& x, const PerAxis& window, const PoolOptions& options) {
  return pool(max_pool_op, x, window, options);
}

Tensor avg_pool(const Tensor& x, const PerAxis& window, const PoolOptions& options) {
  return pool(avg_pool_op, x, window, options);
}

Tensor patches(const Tensor& x, const PerAxis& window, const ConvOptions& options) {
  return apply(patches_op, {x}, window_attributes("patches", x.rank(), window, options));
}

}  // namespace reel
