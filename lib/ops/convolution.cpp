// Convolution and its two gradients, which between them are closed under differentiation.
#include <reel/convolution.hpp>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/window.hpp"

namespace reel {
namespace detail {
namespace {

Shape conv_shape(const Shape& x, const Shape& filter, Attributes attributes) {
  Shape shape = windowed_shape(x, filter, attributes.as<WindowAttributes>(), filter[-1]);
  const std::int64_t channels = x[-1];
  const std::int64_t per_group = filter[-2];
  if (channels == unknown || per_group == unknown || channels == per_group) return shape;
  if (channels == 0 || per_group == 0 || channels % per_group != 0) {
    fail("input {} has {} channels, but filter {} takes {}", x, channels, filter, per_group);
  }
  if (filter[-1] != unknown && filter[-1] % (channels / per_group) != 0) {
    fail("the {} outputs of filter {} do not split among the {} groups of input {}", filter[-1],
         filter, channels / per_group, x);
  }
  return shape;
}

void require_two_floats(Inputs in) {
  require_same_type(in[0], in[1]);
  require(in[0], Accepts::floats);
}

Tensor transposed_conv_shape(const Tensor& x, const Tensor& filter,
                             const WindowAttributes& windows) {
  std::vector<Tensor> extents{extent_of(x, 0)};
  for (int axis = 0; axis < windows.strides.rank(); ++axis) {
    const Tensor spread = extent_of(x, axis + 1) * windows.strides[axis];
    const Tensor reach = (extent_of(filter, axis) - 1) * windows.dilations[axis] + 1;
    const std::int64_t cut =
        windows.strides[axis] + windows.pad_before[axis] + windows.pad_after[axis];
    extents.push_back(windows.same ? spread : spread + reach - cut);
  }
  extents.push_back(extent_of(filter, -2));
  return stack(extents);
}

}  // namespace

// (x, filter) -> y
REEL_PRIMITIVE(conv_op){
    .name = "Conv",
    .function = "conv",
    .opcode = Opcode::conv,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_two_floats(in);
          out.push_back({in[0].dtype(), conv_shape(in[0].shape(), in[1].shape(), attributes)});
        },
    .gradient =
        [](Backward& b) {
          const Tensor dy = contiguous(b.grad());
          b.give(1, [&] {
            return apply(conv_filter_grad_op, {b.in(0), dy, shape_of(b.in(1))}, b.attributes);
          });
          b.give(0, [&] {
            return apply(conv_input_grad_op, {dy, b.in(1), shape_of(b.in(0))}, b.attributes);
          });
        },
    .keeps = Keeps::factors,
    .precision = Precision::narrow,
};

// (dy, filter, the shape of x) -> dx
REEL_PRIMITIVE(conv_input_grad_op){
    .name = "ConvBackpropInput",
    .function = "conv_transpose",
    .opcode = Opcode::conv_input_grad,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_two_floats(in);
          out.push_back({in[0].dtype(), shape_from(in[2])});
          require_shape(in[0], conv_shape(out[0].shape, in[1].shape(), attributes), "the input");
        },
    .gradient =
        [](Backward& b) {
          b.give(0, [&] { return apply(conv_op, {b.grad(), b.in(1)}, b.attributes); });
          b.give(1, [&] {
            return apply(conv_filter_grad_op, {b.grad(), b.in(0), shape_of(b.in(1))}, b.attributes);
          });
        },
    .keeps = Keeps::factors,
    .precision = Precision::narrow,
};

// (x, dy, the shape of the filter) -> d filter
REEL_PRIMITIVE(conv_filter_grad_op){
    .name = "ConvBackpropFilter",
    .function = "conv",
    .opcode = Opcode::conv_filter_grad,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_two_floats(in);
          out.push_back({in[0].dtype(), shape_from(in[2])});
          require_shape(in[1], conv_shape(in[0].shape(), out[0].shape, attributes), "the gradient");
        },
    .gradient =
        [](Backward& b) {
          b.give(0, [&] {
            return apply(conv_input_grad_op, {b.in(1), b.grad(), shape_of(b.in(0))}, b.attributes);
          });
          b.give(1, [&] { return apply(conv_op, {b.in(0), b.grad()}, b.attributes); });
        },
    .keeps = Keeps::factors,
};

}  // namespace detail

Tensor conv(const Tensor& x, const Tensor& filter, const ConvOptions& options) {
  using namespace detail;
  return apply(conv_op, {x, filter}, window_attributes("conv", filter.rank(), 1, options));
}

Tensor depthwise_conv(const Tensor& x, const Tensor& filter, const ConvOptions& options) {
  using namespace detail;
  return composed("depthwise_conv", [&] {
    known_rank(x, 3);
    const int rank = known_rank(filter, 3);
    const Tensor shape =
        joined({extents_of(filter, 0, -2), extent_of(x, -1), extent_of(filter, -1)});
    return conv(x,
                expand_dims(merge_axes(with_shape(filter, shape, "the filter"), rank - 2, 2), -2),
                options);
  });
}

Tensor conv_transpose(const Tensor& x, const Tensor& filter, const ConvTransposeOptions& options) {
  using namespace detail;
  const WindowAttributes windows = window_attributes(
      "conv_transpose", filter.rank(), 1, {options.strides, options.padding, options.dilations});
  if (x.rank() != filter.rank()) {
    fail("conv_transpose: {} and its filter, {}, differ in rank", describe(x), describe(filter));
  }
  const Tensor shape =
      options.shape ? options.shape->tensor() : transposed_conv_shape(x, filter, windows);
  return apply(conv_input_grad_op, {x, filter, shape}, windows);
}

}  // namespace reel
