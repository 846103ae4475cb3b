// Convolution and pooling. What TensorFlow's CPU kernels lack is first rewritten in simpler forms.
#include <cmath>

#include <reel/differentiation.hpp>

#include "core/apply.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/simpler_ops.hpp"
#include "trace/formats/tensorflow/export/graph_export.hpp"

namespace reel::detail {
namespace {

const WindowAttributes& windows_in(const Exported& x) { return x.attributes<WindowAttributes>(); }

bool is_padded(const WindowAttributes& windows) {
  const auto any = [](const Shape& cells) {
    return std::ranges::any_of(cells, [](std::int64_t count) { return count != 0; });
  };
  return !windows.same && (any(windows.pad_before) || any(windows.pad_after));
}

bool is_dilated(const WindowAttributes& windows) { return windows.dilations.size() != 1; }

Dims for_all_axes(const Shape& spatial) {
  Dims all(1, 1);
  for (const std::int64_t size : spatial) all.push_back(size);
  all.push_back(1);
  return all;
}

// `window` names the attribute for a pool's window.
NamedValues attributes_for(const WindowAttributes& windows, const char* window = nullptr) {
  NamedValues all{{"strides", for_all_axes(windows.strides)},
                  {"padding", windows.same ? "SAME" : "VALID"}};
  if (window != nullptr) all.emplace_back(window, for_all_axes(windows.window));
  if (is_dilated(windows) && window == nullptr) {
    all.emplace_back("dilations", for_all_axes(windows.dilations));
  }
  return all;
}

Tensor padded_for(const Tensor& x, WindowAttributes& windows, double value) {
  std::vector<std::pair<std::int64_t, std::int64_t>> cells(windows.strides.rank() + 2);
  for (int axis = 0; axis < windows.strides.rank(); ++axis) {
    cells[axis + 1] = {windows.pad_before[axis], windows.pad_after[axis]};
  }
  windows.pad_before = windows.pad_after = Shape(Dims(windows.strides.rank()));
  return pad(x, cells, {.value = value});
}

WindowAttributes with_unit_axis(const WindowAttributes& w) {
  return {with_first(1, w.window),     with_first(1, w.strides),
          with_first(1, w.dilations),  w.same,
          with_first(0, w.pad_before), with_first(0, w.pad_after)};
}

// How a convolution's channels are grouped, as far as its shapes tell.
struct Grouping {
  Grouping(const Shape& images, const Shape& filter, const WindowAttributes& windows)
      : is_known(images[-1] != unknown && filter[-2] != unknown),
        groups(images[-1] > 0 && filter[-2] > 0 ? images[-1] / filter[-2] : 1),
        is_depthwise(groups > 1 && filter[-2] == 1 && windows.strides.rank() == 2 &&
                     windows.strides[0] == windows.strides[1] && !is_dilated(windows)),
        is_direct(windows.strides.rank() > 1 && !is_padded(windows) &&
                  (groups == 1 || is_depthwise)) {}

  bool is_known;
  std::int64_t groups;
  bool is_depthwise;
  bool is_direct;
};

// The same convolution, one step simpler.
Tensor simpler_conv(const Tensor& x, const Tensor& filter, WindowAttributes windows) {
  if (windows.strides.rank() == 1) {
    return squeeze(
        apply(conv_op, {expand_dims(x, 1), expand_dims(filter, 0)}, with_unit_axis(windows)), 1);
  }
  if (is_padded(windows)) {
    const Tensor padded = padded_for(x, windows, 0);
    return apply(conv_op, {padded, filter}, windows);
  }
  if (is_dilated(windows)) {
    std::vector<Index> cells;
    for (const std::int64_t step : windows.dilations) cells.emplace_back(Slice{.step = step});
    const Tensor sizes =
        (shape_of(filter) - 1) * joined({Sizes(windows.dilations).tensor(), 1, 1}) + 1;
    windows.dilations = Shape(Dims(windows.strides.rank(), 1));
    return apply(conv_op, {x, with_slice(filled(sizes, 0, filter.dtype()), cells, filter)},
                 windows);
  }
  const auto groups = static_cast<int>(Grouping(x.shape(), filter.shape(), windows).groups);
  std::vector<Tensor> parts = split(x, groups, -1);
  const std::vector<Tensor> filters = split(filter, groups, -1);
  for (int group = 0; group < groups; ++group) {
    parts[group] = apply(conv_op, {parts[group], filters[group]}, windows);
  }
  return concat(parts, -1);
}

// [window..., 1, channels * multiplier] as TensorFlow's [window..., channels, multiplier].
Ref depthwise_sizes(const Exported& x, const Ref& sizes, std::int64_t channels) {
  return x.in_ops(sizes, [&](const Tensors& in) {
    return Tensors{
        cast(joined({in[0](Slice{0, 2}), channels, floor_divide(in[0](3), channels)}), int32)};
  })[0];
}

Ref filter_for(const Exported& x, const Ref& filter, const Grouping& grouping) {
  return grouping.is_depthwise
             ? x.b.reshape(filter, depthwise_sizes(x, x.b.shape_of(filter), grouping.groups))
             : filter;
}

std::string conv_form(const Exported& x, const Grouping& grouping, std::string_view ending) {
  if (grouping.is_depthwise) return fmt::format("DepthwiseConv2dNative{}", ending);
  return windows_in(x).strides.rank() == 2
             ? fmt::format("Conv2D{}", ending)
             : fmt::format("Conv3D{}{}", ending, ending.empty() ? "" : "V2");
}

Refs convolved(const Exported& x) {
  const WindowAttributes& windows = windows_in(x);
  const Grouping grouping(x.input(0).shape(), x.input(1).shape(), windows);
  if (!grouping.is_direct || (is_dilated(windows) && windows.strides.rank() == 3)) {
    return x.in_ops(
        [&](const Tensors& in) { return Tensors{simpler_conv(in[0], in[1], windows)}; });
  }
  return x.b.op(conv_form(x, grouping, "") + " T", {x.in[0], filter_for(x, x.in[1], grouping)},
                attributes_for(windows));
}

// The transpose of a linear `function`, whose input is like the node's output and has these sizes.
Tensors transposed_in_ops(const Exported& x, const TensorFunction& function, const Tensor& sizes,
                          const Tensor& upstream) {
  return {vjp(function, feedable(filled(sizes, 0, upstream.dtype()), x.output().shape()), upstream)
              .second};
}

Refs convolution_input_gradient(const Exported& x) {
  const WindowAttributes& windows = windows_in(x);
  const Grouping grouping(x.output().shape(), x.input(1).shape(), windows);
  if (!grouping.is_direct || is_dilated(windows)) {
    return x.in_ops([&](const Tensors& in) {
      return transposed_in_ops(
          x, [&](const Tensor& images) { return simpler_conv(images, in[1], windows); }, in[2],
          in[0]);
    });
  }
  // TensorFlow's gradients take no groups.
  const auto ungrouped = [](const Tensors& in) {
    return Tensors{ungrouped_filter(in[0], in[1](-1))};
  };
  const Ref filter = grouping.is_known ? filter_for(x, x.in[1], grouping)
                                       : x.in_ops({x.in[1], x.in[2]}, ungrouped)[0];
  return x.b.op(conv_form(x, grouping, "BackpropInput") + " _ T",
                {x.b.cast(x.in[2], int32), filter, x.in[0]}, attributes_for(windows));
}

// The gradient of an ungrouped filter, and of that the blocks on the diagonal.
Ref filter_gradient_by_blocks(const Exported& x, const std::string& form) {
  const Ref sizes = x.in_ops([](const Tensors& in) {
    return Tensors{cast(joined({in[2](Slice{0, -2}), extent_of(in[0], -1), in[2](-1)}), int32)};
  })[0];
  const Ref whole = x.b.op(form, {x.in[0], sizes, x.in[1]}, attributes_for(windows_in(x)));
  return x.in_ops({whole, x.in[0], x.in[2]}, [&](const Tensors& in) {
    const FilterBlocks blocks(in[2], extent_of(in[1], -1));
    return Tensors{
        reshape(sum(blocks.only_own(reshape(in[0], blocks.sizes(blocks.groups))), 1), in[2])};
  })[0];
}

Refs convolution_filter_gradient(const Exported& x) {
  const WindowAttributes& windows = windows_in(x);
  const Grouping grouping(x.input(0).shape(), x.output().shape(), windows);
  if (!grouping.is_direct || is_dilated(windows)) {
    return x.in_ops([&](const Tensors& in) {
      return transposed_in_ops(
          x, [&](const Tensor& filter) { return simpler_conv(in[0], filter, windows); }, in[2],
          in[1]);
    });
  }
  if (!grouping.is_known) {
    return filter_gradient_by_blocks(x, conv_form(x, grouping, "BackpropFilter") + " T");
  }
  const Ref sizes = grouping.is_depthwise ? depthwise_sizes(x, x.in[2], grouping.groups)
                                          : x.b.cast(x.in[2], int32);
  const Ref gradient = x.b.op(conv_form(x, grouping, "BackpropFilter") + " T",
                              {x.in[0], sizes, x.in[1]}, attributes_for(windows));
  return grouping.is_depthwise ? x.b.reshape(gradient, x.in[2]) : gradient;
}

bool is_direct_pool(const WindowAttributes& windows) {
  return windows.strides.rank() > 1 && !is_padded(windows);
}

std::string pool_form(const Exported& x, std::string_view kind, std::string_view rest) {
  return fmt::format("{}{}{}", kind, windows_in(x).strides.rank() == 3 ? "3D" : "", rest);
}

// The same pooling or patches, one step simpler.
Tensor simpler_pool(const Primitive& primitive, const Tensor& x, WindowAttributes windows) {
  if (&primitive == &patches_op) {
    const Tensor count = extent_of(x, -1) * windows.window.size();
    const Tensor copies = cast(expand_dims(arange(count), 1) == arange(count), x.dtype());
    return apply(
        conv_op,
        {x, reshape(copies, joined({Sizes(windows.window).tensor(), extent_of(x, -1), count}))},
        windows);
  }
  if (windows.strides.rank() == 1) {
    return squeeze(apply(primitive, {expand_dims(x, 1)}, with_unit_axis(windows)), 1);
  }
  const auto pooled = [&](const Tensor& images, double padding) {
    WindowAttributes unpadded = windows;
    const Tensor padded = padded_for(images, unpadded, padding);
    return apply(primitive, {padded}, unpadded);
  };
  return &primitive == &max_pool_op ? pooled(x, -INFINITY)
                                    : pooled(x, 0) / pooled(filled_like(x, 1), 0);
}

Refs over_windows(const Exported& x) {
  const WindowAttributes& windows = windows_in(x);
  const bool is_patches = x.node.primitive == &patches_op;
  if (!is_direct_pool(windows) || (is_patches && windows.strides.rank() == 3)) {
    return x.in_ops([&](const Tensors& in) {
      return Tensors{simpler_pool(*x.node.primitive, in[0], windows)};
    });
  }
  NamedValues attributes = attributes_for(windows, is_patches ? "ksizes" : "ksize");
  if (is_patches) attributes.emplace_back("rates", for_all_axes(windows.dilations));
  return x.b.op(pool_form(x, x.op, " T"), x.in, attributes);
}

// TensorFlow's gradients also take the pooled images.
Refs with_maxima(const Exported& x, std::string_view rest) {
  const NamedValues attributes = attributes_for(windows_in(x), "ksize");
  const Ref pooled = x.b.op(pool_form(x, "MaxPool", " T"), x.in[0], attributes);
  return x.b.op(pool_form(x, "MaxPool", rest), {x.in[0], pooled, x.in[1]}, attributes);
}

Refs max_pool_gradient(const Exported& x) {
  if (is_direct_pool(windows_in(x))) {
    return with_maxima(x, windows_in(x).strides.rank() == 3 ? "Grad TInput _ T" : "Grad T");
  }
  return x.in_ops([&](const Tensors& in) {
    return Tensors{
        vjp([&](const Tensor& images) { return simpler_pool(max_pool_op, images, windows_in(x)); },
            in[0], in[1])
            .second};
  });
}

Refs picked_at_maxima(const Exported& x) {
  if (is_direct_pool(windows_in(x))) return with_maxima(x, "GradGrad T");
  return x.in_ops([&](const Tensors& in) {
    return Tensors{
        jvp([&](const Tensor& images) { return simpler_pool(max_pool_op, images, windows_in(x)); },
            in[0], in[1])
            .second};
  });
}

Refs spread_over_windows(const Exported& x) {
  const Primitive& forward = x.node.primitive == &avg_pool_grad_op ? avg_pool_op : patches_op;
  if (&forward == &avg_pool_op && is_direct_pool(windows_in(x))) {
    return x.b.op(pool_form(x, "AvgPool", "Grad _ T"), {x.b.cast(x.in[1], int32), x.in[0]},
                  attributes_for(windows_in(x), "ksize"));
  }
  return x.in_ops([&](const Tensors& in) {
    return transposed_in_ops(
        x, [&](const Tensor& images) { return simpler_pool(forward, images, windows_in(x)); },
        in[1], in[0]);
  });
}

constexpr ExportRule window_export_table[] = {
    {conv_op, convolved},
    {conv_input_grad_op, convolution_input_gradient},
    {conv_filter_grad_op, convolution_filter_gradient},
    {max_pool_op, over_windows, "MaxPool"},
    {avg_pool_op, over_windows, "AvgPool"},
    {patches_op, over_windows, "ExtractImagePatches"},
    {max_pool_grad_op, max_pool_gradient},
    {max_pool_pick_op, picked_at_maxima},
    {avg_pool_grad_op, spread_over_windows},
    {patches_grad_op, spread_over_windows},
};

}  // namespace

std::span<const ExportRule> window_exports() { return window_export_table; }

}  // namespace reel::detail
