// Convolution and pooling. What ONNX has no op for gathers or scatters the cells of each window.
#include <cmath>
#include <numeric>

#include "trace/formats/onnx/export/rules.hpp"
#include "trace/formats/simpler_ops.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// The extents of a tensor that need not exist, each as a constant if it is known.
struct Extents {
  Extents(const Tensor& x) : known(x.shape()), all(shape_of(x)) {}
  Extents(Shape shape, const Tensor& sizes) : known(std::move(shape)), all(as_vector(sizes)) {}

  Tensor operator[](int axis) const {
    return known[axis] == unknown ? all(axis) : tensor(known[axis]);
  }

  Shape known;
  Tensor all;
};

Extents pool_window(const Site& x) {
  const Shape& window = x.as<WindowAttributes>().window;
  return {window, Sizes(window).tensor()};
}

Dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

// The windows over some images, as int64 scalars by spatial axis.
struct Windows {
  Windows(const Site& x, Extents its_images, Extents its_window)
      : how(x.as<WindowAttributes>()),
        images(std::move(its_images)),
        window(std::move(its_window)) {
    for (int axis = 0; axis < rank(); ++axis) {
      const std::int64_t stride = how.strides[axis];
      const Tensor input = images[axis + 1];
      const Tensor& span = reach.emplace_back((window[axis] - 1) * how.dilations[axis] + 1);
      Tensor total = tensor(how.pad_before[axis] + how.pad_after[axis]);
      if (how.same) {
        const bool is_steady = stride == 1 || window.known[axis] == 1;
        total = is_steady ? span - 1 : maximum(span - 1 - mod(input - 1, stride), 0);
      }
      before.push_back(how.same ? floor_divide(total, 2) : tensor(how.pad_before[axis]));
      after.push_back(total - before.back());
      counts.push_back(floor_divide(input + total + stride - span, stride));
    }
  }

  int rank() const { return how.strides.rank(); }

  // With the padding, if an attribute can say it. ONNX Runtime's own rule for SAME takes no
  // dilation, and crops where the strides pass the window.
  std::optional<Settings> settings() const {
    Settings all{{"strides", dims_of(how.strides)}};
    const Tensor pads = concat({stack(before), stack(after)});
    bool has_rule = how.dilations.size() == 1;
    for (int axis = 0; axis < rank(); ++axis) has_rule &= window.known[axis] >= how.strides[axis];
    if (!pads.has_value() && !has_rule) return std::nullopt;
    all.push_back(pads.has_value() ? Setting("pads", integers_of(body(pads)))
                                   : Setting("auto_pad", "SAME_UPPER"));
    return all;
  }

  // [windows, their cells]: the place of each in a flattened image, or one past its end.
  Tensor places() const {
    Tensor place = zeros({1, 1}, int64);
    Tensor is_inside = tensor({{true}});
    // Each axis comes in as [1, windows, 1, cells], beside [windows, 1, cells, 1] of those before.
    const auto old = [](const Tensor& t) { return expand_dims(t, {1, 3}); };
    const auto paired = [](const Tensor& t) { return merge_axes(merge_axes(t, 2, 2), 0, 2); };
    for (int axis = 0; axis < rank(); ++axis) {
      const Tensor starts = arange(counts[axis]) * how.strides[axis] - before[axis];
      const Tensor along =
          with_trailing_axes(starts, 2) + arange(window[axis]) * how.dilations[axis];
      place = paired(old(place) * images[axis + 1] + along);
      is_inside = paired(old(is_inside) & (along >= 0) & (along < images[axis + 1]));
    }
    return where(is_inside, place, pixels());
  }

  Tensor pixels() const {
    Tensor count = images[1];
    for (int axis = 1; axis < rank(); ++axis) count = count * images[axis + 1];
    return count;
  }

  // [items, windows, their cells, channels]
  Tensor cells_of(const Tensor& x, double padding) const {
    return gather(pad(merge_axes(x, 1, rank()), {{0, 0}, {0, 1}, {0, 0}}, {.value = padding}),
                  places(), 1);
  }

  // The images in which each of such cells is added to its place.
  Tensor summed(const Tensor& cells) const {
    const Tensor blank = filled(joined({images[0], pixels() + 1, images[-1]}), 0, cells.dtype());
    return reshape(scatter(blank, places(), cells, Combine::add, 1)(Slice{}, Slice{.stop = -1}),
                   images.all);
  }

  // [windows, 1]
  Tensor cells_inside(DType dtype) const { return sum(cast(places() < pixels(), dtype), 1, true); }

  // From [items, windows, channels].
  Tensor as_images(const Tensor& x) const {
    return reshape(x, joined({images[0], stack(counts), extent_of(x, -1)}));
  }

  const WindowAttributes& how;
  Extents images;
  Extents window;
  std::vector<Tensor> reach;
  std::vector<Tensor> before;
  std::vector<Tensor> after;
  std::vector<Tensor> counts;
};

// A filter as ONNX takes it. The number of groups is an attribute, so if only a run knows it, there
// is one group.
std::pair<Tensor, std::int64_t> filter_and_groups(const Tensor& filter, const Extents& images) {
  const std::int64_t channels = images.known[-1];
  const std::int64_t per_group = filter.shape()[-2];
  const bool is_known = channels != unknown && per_group != unknown;
  std::vector<int> order(filter.rank());
  std::iota(order.begin() + 2, order.end(), 0);
  order[0] = filter.rank() - 1;
  order[1] = filter.rank() - 2;
  return {transpose(is_known ? filter : ungrouped_filter(filter, images[-1]), order),
          is_known && per_group > 0 ? channels / per_group : 1};
}

// Of images with their channels first. Negative cells crop.
Tensor padded_by(const Tensor& x, const std::vector<Tensor>& before,
                 const std::vector<Tensor>& after) {
  Shape shape(Dims(x.rank(), unknown));
  for (const int axis : {0, 1}) shape.set(axis, x.shape()[axis]);
  return emit("Pad", {x, joined({0, 0, stack(before), 0, 0, stack(after)})}, {x.dtype(), shape});
}

Tensor convolved(const Site& x) {
  const Windows windows(x, x[0], x[1]);
  const auto [filter, groups] = filter_and_groups(x[1], x[0]);
  Tensor images = with_channels_first(builder().refined(x[0], Shape(Dims(x[1].rank(), unknown))));
  std::optional<Settings> settings = windows.settings();
  if (!settings) {
    images = padded_by(images, windows.before, windows.after);
    settings = Settings{{"strides", dims_of(windows.how.strides)}};
  }
  settings->insert(settings->end(),
                   {{"dilations", dims_of(windows.how.dilations)}, {"group", groups}});
  if (const Shape window = leading(x[1].shape(), -2); window.is_known()) {
    settings->emplace_back("kernel_shape", dims_of(window));
  }
  return emit_channels_first("Conv", {images, filter}, x.out(), *std::move(settings));
}

// ConvTranspose gives all that the windows reach. The images are that without the padding, and with
// any cells past the last window.
Tensor convolution_input_gradient(const Site& x) {
  const Windows windows(x, {x.out().shape, x[2]}, x[1]);
  const auto [filter, groups] = filter_and_groups(x[1], windows.images);
  std::vector<Tensor> front;
  std::vector<Tensor> back;
  for (int axis = 0; axis < windows.rank(); ++axis) {
    const Tensor reached =
        (extent_of(x[0], axis + 1) - 1) * windows.how.strides[axis] + windows.reach[axis];
    front.push_back(-windows.before[axis]);
    back.push_back(windows.images[axis + 1] + windows.before[axis] - reached);
  }
  Settings settings{{"strides", dims_of(windows.how.strides)},
                    {"dilations", dims_of(windows.how.dilations)},
                    {"group", groups}};
  const Tensors inputs{with_channels_first(x[0]), filter};
  if (const Tensor cut = -concat({stack(front), stack(back)}); cut.has_value()) {
    settings.emplace_back("pads", integers_of(body(relu(cut))));
    settings.emplace_back("output_padding", integers_of(body(relu(stack(back)))));
    return emit_channels_first("ConvTranspose", inputs, x.out(), std::move(settings));
  }
  const Spec whole{x.out().dtype, Shape(Dims(x[1].rank(), unknown))};
  return with_channels_last(
      padded_by(emit("ConvTranspose", inputs, whole, std::move(settings)), front, back));
}

// A product for each group: [groups, cells x inputs, items x windows] by [groups, that, outputs].
Tensor convolution_filter_gradient(const Site& x) {
  const Windows windows(x, x[0], {x.out().shape, x[2]});
  const Extents& filter = windows.window;
  const Tensor groups = floor_divide(windows.images[-1], maximum(filter[-2], 1));
  const Tensor outputs = floor_divide(filter[-1], maximum(groups, 1));
  const Tensor cells = merge_axes(windows.cells_of(x[0], 0), 0, 2);
  const Tensor rows = extent_of(cells, 0);
  const Tensor area = extent_of(cells, 1);
  const Tensor inputs =
      transpose(reshape(cells, joined({rows, area, groups, filter[-2]})), {2, 1, 3, 0});
  const Tensor upstream = transpose(reshape(x[1], joined({rows, groups, outputs})), {1, 0, 2});
  return reshape(transpose(matmul(merge_axes(inputs, 1, 2), upstream), {1, 0, 2}), filter.all);
}

// ONNX does not say that a NaN wins, and ONNX Runtime starts from the lowest finite number. Mending
// that would double the time of a small network, so a branch does it only where it may be needed.
Tensor maxima_of(const Tensor& images, const Spec& spec, const Settings& settings) {
  Tensor maxima = emit("MaxPool", {images}, spec, settings);
  if (!is_floating(spec.dtype) || builder().assumes_finite) return maxima;
  const auto has_any = [&](const Tensor& marks) {
    return emit("AveragePool", {cast(marks, float32)}, {float32, spec.shape}, settings) > 0;
  };
  // Unlike a sum, this reads the images in the layout that ONNX Runtime's convolutions leave.
  const Tensor means = emit("GlobalAveragePool", {cast(images, float32)},
                            {float32, Shape(Dims(images.rank(), unknown))});
  return emit_branches(isnan(sum(means) * 0), [&](bool is_needed) -> Tensors {
    if (!is_needed) return {maxima};
    return {
        where(has_any(isnan(images)), NAN, where(has_any(images > -INFINITY), maxima, -INFINITY))};
  })[0];
}

Tensor pooled(const Site& x) {
  const bool is_max = &x.primitive == &max_pool_op;
  const Windows windows(x, x[0], pool_window(x));
  if (std::optional<Settings> settings = windows.settings()) {
    settings->emplace_back("kernel_shape", dims_of(windows.how.window));
    const Tensor images = settled(with_channels_first(x[0]));
    const Spec spec = with_channels_first(x.out());
    return with_channels_last(is_max ? maxima_of(images, spec, *settings)
                                     : emit("AveragePool", {images}, spec, *settings));
  }
  return windows.as_images(is_max ? max(windows.cells_of(x[0], -INFINITY), 2)
                                  : sum(windows.cells_of(x[0], 0), 2) /
                                        windows.cells_inside(x.out().dtype));
}

// Among the cells of each window, the first that holds its maximum.
Tensor at_maxima(const Windows& windows, const Tensor& images) {
  const Tensor cells = windows.cells_of(images, -INFINITY);
  return expand_dims(arange(extent_of(cells, 2)), 1) == expand_dims(argmax(cells, 2), 2);
}

Tensor max_pool_gradient(const Site& x) {
  const Windows windows(x, x[0], pool_window(x));
  const Tensor upstream = expand_dims(merge_axes(x[1], 1, windows.rank()), 2);
  return windows.summed(where(at_maxima(windows, x[0]), upstream, 0));
}

Tensor picked_at_maxima(const Site& x) {
  const Windows windows(x, x[0], pool_window(x));
  return windows.as_images(sum(where(at_maxima(windows, x[0]), windows.cells_of(x[1], 0), 0), 2));
}

Tensor patches_of(const Site& x) {
  const Windows windows(x, x[0], pool_window(x));
  return windows.as_images(merge_axes(windows.cells_of(x[0], 0), 2, 2));
}

Tensor spread_over_windows(const Site& x) {
  const Windows windows(x, {x.out().shape, x[1]}, pool_window(x));
  const Tensor upstream = merge_axes(x[0], 1, windows.rank());
  const Tensor sizes =
      joined({extents_of(upstream, 0, 2), windows.how.window.size(), windows.images[-1]});
  if (&x.primitive == &patches_grad_op) return windows.summed(reshape(upstream, sizes));
  return windows.summed(
      broadcast_to(expand_dims(upstream / windows.cells_inside(x.out().dtype), 2), sizes));
}

}  // namespace

ExportRules window_exports() {
  return {
      {conv_op, convolved},
      {conv_input_grad_op, convolution_input_gradient},
      {conv_filter_grad_op, convolution_filter_gradient},
      {max_pool_op, pooled},
      {max_pool_grad_op, max_pool_gradient},
      {max_pool_pick_op, picked_at_maxima},
      {avg_pool_op, pooled},
      {avg_pool_grad_op, spread_over_windows},
      {patches_op, patches_of},
      {patches_grad_op, spread_over_windows},
  };
}

}  // namespace reel::detail::onnx::exporting
