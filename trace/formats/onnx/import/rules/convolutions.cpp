// Convolutions and pooling.
#include <cmath>

#include "core/limits.hpp"
#include "ops/window.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

enum class AutoPad : std::uint8_t { given, valid, same_upper, same_lower };

AutoPad auto_pad(const Op& op) {
  return op.text("auto_pad", "").empty()
             ? AutoPad::given
             : AutoPad(op.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"));
}

// `each` numbers for each spatial axis.
Dims per_axis(const Op& op, std::string_view name, int axes, std::int64_t least, int each = 1) {
  Dims list = op.integers(name, Dims());
  if (list.empty()) list = Dims(axes * each, least);
  if (std::ssize(list) != axes * each ||
      std::ranges::any_of(list, [&](std::int64_t n) { return n < least || n > INT32_MAX; })) {
    fail<BadGraph>("its {} are {}, which do not fit {} spatial axes", name, as_written(Shape(list)),
                   axes);
  }
  return list;
}

// With the padding that is written out.
WindowAttributes given_windows(const Op& op, const Dims& window, int most_spatial_axes = 3) {
  const int axes = static_cast<int>(window.size());
  if (axes > most_spatial_axes) fail<Unimplemented>("it has {} spatial axes", axes);
  if (axes == 0 ||
      std::ranges::any_of(window, [](std::int64_t n) { return n < 1 || n > INT32_MAX; })) {
    fail("the window cannot be {}", as_written(Shape(window)));
  }
  const Dims pads = per_axis(op, "pads", axes, 0, 2);
  const Dims none(axes);
  const bool is_given = auto_pad(op) == AutoPad::given;
  return {.window = Shape(window),
          .strides = Shape(per_axis(op, "strides", axes, 1)),
          .dilations = Shape(per_axis(op, "dilations", axes, 1)),
          .pad_before = Shape(is_given ? std::span(pads.data(), axes) : none),
          .pad_after = Shape(is_given ? std::span(pads.data() + axes, axes) : none)};
}

std::int64_t reach(const WindowAttributes& windows, int axis) {
  return (windows.window[axis] - 1) * windows.dilations[axis] + 1;
}

// The odd cell goes last only for SAME_UPPER.
void share_padding(const Op& op, WindowAttributes& windows, int axis, std::int64_t total) {
  const std::int64_t half = total / 2;
  windows.pad_before.set(axis, auto_pad(op) == AutoPad::same_upper ? half : total - half);
  windows.pad_after.set(axis, total - windows.pad_before[axis]);
}

// [outputs, inputs, window...] as [window..., inputs, outputs].
Tensor filter_of(const Tensor& weights) {
  std::vector<int> order = axes_between(2, known_rank(weights, 3));
  order.insert(order.end(), {1, 0});
  return transpose(weights, order);
}

Dims window_of_filter(const Op& op, const Tensor& filter) {
  op.find("kernel_shape");
  Dims window;
  for (int axis = 0; axis < filter.rank() - 2; ++axis) window.push_back(known_extent(filter, axis));
  return window;
}

// A convolution's window comes from its filter.
WindowAttributes for_filter(WindowAttributes windows) {
  windows.window = Shape(Dims(windows.window.rank(), 1));
  return windows;
}

Tensor with_bias(const Op& op, const Tensor& y) {
  return channels_first(op.has(2) ? y + with_rank(op[2], 1, "the bias") : y);
}

Values convolved(const Op& op) {
  const Tensor filter = filter_of(op[1]);
  const Tensor x = channels_last(with_rank(op[0], filter.rank()));
  const std::int64_t groups = op.integer("group", 1);
  if (x.shape()[-1] != unknown &&
      (groups < 1 || x.shape()[-1] / groups != known_extent(filter, -2))) {
    fail("{} does not have {} groups of the channels that the filter, {}, takes", describe(op[0]),
         groups, describe(op[1]));
  }
  const Dims window = window_of_filter(op, filter);
  const bool is_same = auto_pad(op) == AutoPad::same_upper;
  WindowAttributes windows = is_same ? given_windows(op, window) : windows_of(op, x, window);
  windows.same = is_same;
  return with_bias(op, apply(conv_op, {x, filter}, for_filter(windows)));
}

Tensor padded_by(const Tensor& x, const Shape& before, const Shape& after, Scalar value) {
  std::vector<std::pair<std::int64_t, std::int64_t>> cells(before.rank() + 2);
  for (int axis = 0; axis < before.rank(); ++axis) cells[axis + 1] = {before[axis], after[axis]};
  const bool adds_any =
      std::ranges::any_of(cells, [](auto pair) { return pair.first + pair.second > 0; });
  return adds_any ? pad(x, cells, {.value = value}) : x;
}

Values convolved_back(const Op& op) {
  const Tensor filter = filter_of(op[1]);
  const Tensor x = channels_last(with_rank(op[0], filter.rank()));
  WindowAttributes windows = given_windows(op, window_of_filter(op, filter));
  const int axes = windows.window.rank();
  const Dims extra = per_axis(op, "output_padding", axes, 0);
  const Dims wanted = op.integers("output_shape", Dims());
  if (!wanted.empty() && (std::ssize(wanted) < axes || std::ranges::min(wanted) < 0)) {
    fail<BadGraph>("its output_shape cannot be {}", as_written(Shape(wanted)));
  }
  std::vector<Tensor> extents{extent_of(x, 0)};
  Shape zeros_before = Shape(Dims(axes));
  Shape zeros_after = zeros_before;
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t stride = windows.strides[axis];
    const std::int64_t beyond = reach(windows, axis) - stride;
    if (!wanted.empty()) {
      const std::int64_t total = known_extent(x, axis + 1) * stride + beyond + extra[axis] -
                                 wanted[wanted.size() - axes + axis];
      share_padding(op, windows, axis, std::max<std::int64_t>(total, 0));
      if (total < 0) windows.pad_after.set(axis, total);
    } else if (auto_pad(op) >= AutoPad::same_upper) {
      share_padding(op, windows, axis, std::max<std::int64_t>(beyond + extra[axis], 0));
    }
    // Cells that no window reaches are added afterwards.
    const std::int64_t after = windows.pad_after[axis] - extra[axis];
    zeros_after.set(axis, std::max<std::int64_t>(-after, 0));
    windows.pad_after.set(axis, std::max<std::int64_t>(after, 0));
    extents.push_back(extent_of(x, axis + 1) * stride +
                      (beyond - windows.pad_before[axis] - windows.pad_after[axis]));
  }
  extents.push_back(extent_of(filter, -2) * op.integer("group", 1));
  const Tensor y = apply(conv_input_grad_op, {x, filter, stack(extents)}, for_filter(windows));
  return with_bias(op, padded_by(y, zeros_before, zeros_after, 0));
}

// The windows of a pooling, and the cells that `ceil_mode` adds at the end of each axis.
struct Pooling {
  Pooling(const Op& op, const Tensor& x) : windows(windows_of(op, x, op.integers("kernel_shape"))) {
    const bool rounds_up = op.flag("ceil_mode") && auto_pad(op) == AutoPad::given;
    for (int axis = 0; axis < windows.window.rank(); ++axis) {
      // A window must start before the padding at the end does.
      const std::int64_t most =
          std::max<std::int64_t>(reach(windows, axis) - 1 - windows.pad_after[axis], 0);
      added.push_back(rounds_up ? std::min(windows.strides[axis] - 1, most) : 0);
      is_plain &=
          windows.dilations[axis] == 1 &&
          std::max(windows.pad_before[axis], windows.pad_after[axis]) < windows.window[axis];
    }
  }

  // For an input that has the node's own padding already, or not.
  WindowAttributes with_added(bool is_padded) const {
    WindowAttributes all = windows;
    for (int axis = 0; axis < added.rank(); ++axis) {
      if (is_padded) all.pad_before.set(axis, 0);
      all.pad_after.set(axis, added[axis] + (is_padded ? 0 : windows.pad_after[axis]));
    }
    return all;
  }

  // [batch, windows..., cells, channels], with `padding` in the node's own padded cells.
  Tensor cells(const Tensor& x, Scalar padding, Scalar beyond) const {
    const Shape none(Dims(added.rank()));
    WindowAttributes bare = windows;
    bare.pad_before = bare.pad_after = none;
    const Tensor whole = padded_by(padded_by(x, windows.pad_before, windows.pad_after, padding),
                                   none, added, beyond);
    return split_axis(apply(patches_op, {whole}, bare), added.rank() + 1, windows.window.size());
  }

  WindowAttributes windows;
  Shape added;
  bool is_plain = true;  // reel's kernels take it
};

Values max_pooled(const Op& op) {
  const Tensor x = channels_last(is_integer(op[0].dtype()) ? cast(op[0], float32) : op[0]);
  const Pooling pooling(op, x);
  const Tensor largest = pooling.is_plain ? apply(max_pool_op, {x}, pooling.with_added(false))
                                          : max(pooling.cells(x, -INFINITY, -INFINITY), -2);
  const Tensor result = cast(channels_first(largest), op[0].dtype());
  const bool by_columns = op.flag("storage_order");
  if (!op.wants(1)) return result;

  std::vector<int> order = axes_between(0, x.rank());
  if (by_columns) std::reverse(order.begin() + 2, order.end());
  const Tensor numbered =
      reshape(cast(arange(size_of(x)), float64), shape_of(transpose(op[0], order)));
  const Tensor places = pooling.cells(channels_last(transpose(numbered, order)), -1, -1);
  const Tensor cells = pooling.cells(x, 0, 0);
  const Tensor wins = (places >= 0) & ((cells == expand_dims(largest, -2)) | isnan(cells));
  const Tensor first = expand_dims(argmax(cast(wins, uint8), -2), -2);
  return {result, cast(channels_first(squeeze(take_along_axis(places, first, -2), -2)), int64)};
}

Values averaged(const Op& op) {
  const Tensor x = channels_last(op[0]);
  const Pooling pooling(op, x);
  const bool counts_padding = op.flag("count_include_pad");
  if (pooling.is_plain) {
    const Tensor whole =
        counts_padding ? padded_by(x, pooling.windows.pad_before, pooling.windows.pad_after, 0) : x;
    return channels_first(apply(avg_pool_op, {whole}, pooling.with_added(counts_padding)));
  }
  const Tensor wide = as_computed(x);
  const Tensor one_channel = ones(joined({1, extents_of(x, 1, -1), 1}), wide.dtype());
  // The cells that `ceil_mode` adds count only in dilated windows, as in ONNX's own tests. For the
  // others PyTorch, which has no dilated ones, and ONNX Runtime agree that they do not.
  const bool is_dilated = pooling.windows.dilations.size() > 1;
  const Tensor counts =
      sum(pooling.cells(one_channel, counts_padding, counts_padding && is_dilated), -2);
  return channels_first(cast(sum(pooling.cells(wide, 0, 0), -2) / counts, x.dtype()));
}

Tensor p_norm(const Op& op, const Tensor& x, const Axes& axes, bool keeps) {
  const std::int64_t order = op.integer("p", 2);
  if (order < 1) fail<BadGraph>("p cannot be {}", order);
  const Tensor sizes = abs(as_computed(x));
  const Tensor unit = unit_along(sizes, axes);
  const Tensor result =
      unit * pow(sum(pow(sizes / unit, order), axes, true), 1 / static_cast<double>(order));
  return cast(keeps ? result : squeeze(result, axes), x.dtype());
}

Values pooled_globally(const Op& op) {
  const std::vector<int> axes = axes_between(1, known_rank(op[0], 2) - 1);
  const Tensor x = channels_last(op[0]);
  return channels_first(op.is("GlobalLpPool")    ? p_norm(op, x, axes, true)
                        : op.is("GlobalMaxPool") ? max(x, axes, true)
                                                 : mean(x, axes, true));
}

Values unpooled(const Op& op) {
  const WindowAttributes windows = given_windows(op, op.integers("kernel_shape"), most_axes);
  Tensor sizes = extents_of(with_rank(op[0], windows.window.rank() + 2), 0, 2);
  for (int axis = 0; axis < windows.window.rank(); ++axis) {
    const std::int64_t rest =
        windows.window[axis] - windows.pad_before[axis] - windows.pad_after[axis];
    sizes = joined({sizes, (extent_of(op[0], axis + 2) - 1) * windows.strides[axis] + rest});
  }
  if (op.has(2)) sizes = op.folded(2);
  return reshape(scatter(filled(joined({prod(sizes)}), 0, op[0].dtype()), op[1], op[0]), sizes);
}

// It is the gradient of taking patches.
Values folded_back(const Op& op) {
  const WindowAttributes windows = given_windows(op, op.constants(2));
  const Tensor x = with_rank(op[0], 3);
  Shape image{1};
  for (const std::int64_t extent : op.constants(1)) {
    if (extent < 0 || extent > INT32_MAX) fail("an extent of the image cannot be {}", extent);
    image.push_back(extent);
  }
  image.push_back(1);
  const Tensor counts =
      Sizes(windowed_shape(image, windows.window, windows, 1)).tensor()(Slice{1, -1});
  const Tensor channels = divided_extent(x, 1, windows.window.size());
  const Tensor by_cell =
      reshape(x, joined({extent_of(x, 0), channels, windows.window.size(), extent_of(x, 2)}));
  const Tensor rows =
      reshape(transpose(by_cell, {0, 3, 2, 1}), joined({extent_of(x, 0), counts, extent_of(x, 1)}));
  const Tensor sizes = joined({extent_of(x, 0), op.constant(1), channels});
  return channels_first(cast(
      apply(patches_grad_op, {is_floating(x.dtype()) ? rows : cast(rows, float64), sizes}, windows),
      x.dtype()));
}

constexpr Rule convolution_table[] = {
    {"Conv", convolved, "0~"},
    {"ConvTranspose", convolved_back, "0~"},
    {"MaxPool", max_pooled, "0~ int64~"},
    {"AveragePool", averaged, "0~"},
    {"LpPool",
     [](const Op& op) {
       const Tensor x = channels_last(op[0]);
       return channels_first(p_norm(op, Pooling(op, x).cells(x, 0, 0), -2, false));
     },
     "0~"},
    {"GlobalAveragePool GlobalLpPool GlobalMaxPool", pooled_globally},
    {"MaxUnpool", unpooled, "0~"},
    {"Col2Im", folded_back},
};

}  // namespace

WindowAttributes windows_of(const Op& op, const Tensor& x, const Dims& window) {
  WindowAttributes windows = given_windows(op, window);
  with_rank(x, std::ssize(window) + 2);
  for (int axis = 0; axis < windows.window.rank() && auto_pad(op) >= AutoPad::same_upper; ++axis) {
    const std::int64_t stride = windows.strides[axis];
    const std::int64_t last_step =
        stride == 1 ? 1 : (known_extent(x, axis + 1) + stride - 1) % stride + 1;
    share_padding(op, windows, axis, std::max<std::int64_t>(reach(windows, axis) - last_step, 0));
  }
  return windows;
}

std::span<const Rule> convolution_rules() { return convolution_table; }

}  // namespace reel::detail::onnx
