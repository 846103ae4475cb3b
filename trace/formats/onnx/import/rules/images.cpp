// Resizing, and sampling between pixels.
#include <cmath>

#include "ops/interpolation.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

using image::Border;
using image::Method;

struct ResizedAxis {
  int axis;
  Tensor extent;  // this and the next are int64 scalars
  Tensor count;
  Tensor scale;      // float64
  double first = 0;  // of the region that is cropped, as a share of the extent
  double last = 1;
};

// Opset 11 needs empty tensors for the inputs that it does not use.
bool is_given(const Op& op, int i) { return op.has(i) && op.constant(i).size() > 0; }

// The one scale of all axes, if the node has `sizes` and keeps the image's proportions.
std::optional<double> common_scale(const Op& op, const std::vector<int>& axes,
                                   const std::vector<double>& sizes) {
  std::optional<double> common;
  const int policy = op.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  for (std::size_t i = 0; i < sizes.size() && policy != 0; ++i) {
    const double scale = sizes[i] / static_cast<double>(known_extent(op[0], axes[i]));
    common = policy == 1 ? std::min(common.value_or(scale), scale)
                         : std::max(common.value_or(scale), scale);
  }
  return common;
}

// PyTorch and ONNX Runtime copy an image whose size the scales leave as it is.
void keep_if_same_size(std::vector<ResizedAxis>& resized) {
  Tensor changes = tensor(false);
  for (const ResizedAxis& each : resized) changes = changes | (each.count != each.extent);
  for (ResizedAxis& each : resized) each.scale = where(changes, each.scale, 1);
}

// Those that change. Early versions have only scales.
std::vector<ResizedAxis> resized_axes(const Op& op, bool crops) {
  const Tensor x = op[0];
  const std::vector<int> axes = op.listed_axes(4).value_or(axes_between(0, known_rank(x)));
  const bool by_sizes = is_given(op, 3);
  const Tensor given = op.opset() < 9 ? tensor(op.reals("scales"))
                                      : op.constant(by_sizes          ? 3
                                                    : op.opset() < 11 ? 1
                                                                      : 2);
  require_shape(given, {std::ssize(axes)}, by_sizes ? "the sizes" : "the scales");
  const std::vector<double> numbers = given.to_vector<double>();
  const std::vector<double> region =
      crops && is_given(op, 1) ? op.constant(1).to_vector<double>() : std::vector<double>();
  if (!region.empty() && region.size() != 2 * axes.size())
    fail("its region has {} numbers", region.size());

  const std::optional<double> common =
      common_scale(op, axes, by_sizes ? numbers : std::vector<double>());
  std::vector<ResizedAxis> resized;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (std::isnan(numbers[i]) || numbers[i] < 0 || numbers[i] > INT32_MAX)
      fail("a size or a scale cannot be {}", numbers[i]);
    ResizedAxis each{checked_axis(axes[i], x.rank()),
                     extent_of(x, axes[i]),
                     {},
                     tensor(common.value_or(numbers[i]), float64)};
    const Tensor extent = cast(each.extent, float64);
    if (by_sizes && !common) {
      each.count = cast(std::exchange(each.scale, each.scale / extent), int64);
    } else {
      // A scale is float32, and so is its product with the extent.
      each.count =
          cast(common ? extent * each.scale + 0.5 : cast(extent * each.scale, float32), int64);
    }
    if (!region.empty())
      std::tie(each.first, each.last) = std::pair(region[i], region[axes.size() + i]);
    if (!each.scale.has_value() || each.scale.item<double>() != 1 || each.first != 0 ||
        each.last != 1) {
      resized.push_back(std::move(each));
    }
  }
  if (!crops && !by_sizes) keep_if_same_size(resized);
  return resized;
}

// Where the new pixels lie among the old, as float64.
Tensor positions_on(const ResizedAxis& along, std::string_view grid) {
  const Tensor extent = cast(along.extent, float64);
  const Tensor count = cast(along.count, float64);
  const Tensor pixels = cast(arange(along.count), float64);
  if (grid == "asymmetric") return pixels / along.scale;
  if (grid == "align_corners") return pixels * (extent - 1) / maximum(count - 1, 1);
  if (grid == "tf_crop_and_resize") {
    return (along.first +
            where(count > 1, pixels / (count - 1), 0.5) * (along.last - along.first)) *
           (extent - 1);
  }
  Tensor centres = (pixels + 0.5) / along.scale;
  if (grid == "tf_half_pixel_for_nn") return centres;
  if (grid == "pytorch_half_pixel") return where(count > 1, centres - 0.5, 0);
  if (grid == "half_pixel_symmetric") return (extent - count / along.scale) / 2 + centres - 0.5;
  if (grid != "half_pixel") fail<Unimplemented>("its coordinate_transformation_mode is {:?}", grid);
  return centres - 0.5;
}

// Files come from runtimes that work in float32, where a position close to a tie is one.
Tensor nearest_pixels(const Op& op, const ResizedAxis& along, const Tensor& exact) {
  const Tensor positions = cast(exact, float32);
  const int rounding = op.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
  const Tensor whole = op.opset() < 11 ? where(along.scale < 1, ceil(positions), floor(positions))
                       : rounding == 0 ? ceil(positions - 0.5)
                       : rounding == 1 ? floor(positions + 0.5)
                       : rounding == 2 ? floor(positions)
                                       : ceil(positions);
  return clip(cast(whole, int64), 0, along.extent - 1);
}

Values resized(const Op& op) {
  constexpr Method methods[] = {Method::nearest, Method::bilinear, Method::bicubic,
                                Method::bilinear};
  const Interpolation how{methods[op.choice("mode", "nearest linear cubic bilinear")],
                          op.real("cubic_coeff_a", -0.75), op.flag("exclude_outside")};
  const std::string_view grid =
      op.opset() < 11 ? "asymmetric" : op.text("coordinate_transformation_mode", "half_pixel");
  const bool crops = grid == "tf_crop_and_resize";
  const bool smooths = op.flag("antialias");
  const double outside = op.real("extrapolation_value", 0);
  op.find("nearest_mode");
  std::vector<ResizedAxis> axes = resized_axes(op, crops);
  // With its channels last, an image's pixels are gathered whole.
  const bool is_image = op[0].rank() > 2 && std::ranges::all_of(axes, [](const ResizedAxis& each) {
                          return each.axis > 1;
                        });
  const DType dtype = op[0].dtype();
  Tensor x = is_image ? channels_last(op[0]) : op[0];
  if (how.method != Method::nearest) x = cast(x, dtype == float64 ? float64 : float32);
  for (const ResizedAxis& each : axes) {
    const int axis = each.axis - (is_image ? 1 : 0);
    const Tensor positions = positions_on(each, grid);
    x = how.method == Method::nearest
            ? gather(x, nearest_pixels(op, each, positions), axis)
            : interpolated(x, axis, positions, how, smooths ? each.scale : Tensor());
    if (!crops) continue;
    const Tensor inside = (positions >= 0) & (positions <= cast(each.extent - 1, float64));
    x = where(with_trailing_axes(inside, x.rank() - axis - 1), x, cast(tensor(outside), x.dtype()));
  }
  if (x.dtype() != dtype) x = cast(is_integer(dtype) ? round(x) : x, dtype);
  return is_image ? channels_first(x) : x;
}

Values sampled_on_grid(const Op& op) {
  constexpr Method methods[] = {Method::bilinear, Method::nearest, Method::bicubic};
  constexpr Border borders[] = {Border::zeros, Border::edge, Border::reflect};
  const image::SampleOptions options{
      methods[op.choice("mode", "linear nearest cubic bilinear nearest bicubic") % 3],
      borders[op.choice("padding_mode", "zeros border reflection")], op.flag("align_corners")};
  return channels_first(
      cast(image::grid_sample(channels_last(op[0]), op[1], options), op[0].dtype()));
}

Values convolved_at_offsets(const Op& op) {
  const int axes = known_rank(op[1], 3) - 2;
  Dims window;
  for (int axis = 0; axis < axes; ++axis) window.push_back(known_extent(op[1], axis + 2));
  op.find("kernel_shape");
  const Tensor x = channels_last(op[0]);
  const WindowAttributes windows = windows_of(op, x, window);
  const std::int64_t cells = windows.window.size();
  const std::int64_t offset_groups = op.integer("offset_group", 1);
  const std::int64_t groups = op.integer("group", 1);

  // Each group of offsets samples an image of its own: [batch * groups, windows..., cells, more].
  const auto by_group = [&](const Tensor& given) {
    const Tensor grouped = merge_axes(split_axis(given, 1, offset_groups), 0, 2);
    return split_axis(channels_last(grouped), axes + 1, cells);
  };
  const Tensor images = channels_last(merge_axes(split_axis(op[0], 1, offset_groups), 0, 2));
  const Tensor offsets = by_group(with_rank(op[2], axes + 2));
  std::vector<Tensor> positions;
  for (int axis = 0, inner = small_integer(cells); axis < axes; ++axis) {
    inner /= static_cast<int>(window[axis]);
    const Tensor starts =
        arange(extent_of(offsets, axis + 1)) * windows.strides[axis] - windows.pad_before[axis];
    const Tensor within =
        mod(floor_divide(arange(cells), inner), window[axis]) * windows.dilations[axis];
    positions.push_back(
        as_computed(offsets(ellipsis, axis)) +
        cast(with_trailing_axes(starts, axes - axis) + within, computed_as(x.dtype())));
  }
  const Tensor which = with_trailing_axes(arange(extent_of(images, 0)), axes + 1);
  Tensor samples =
      cast(sampled_at(as_computed(images), which, positions, {Method::bilinear}, Border::zeros),
           x.dtype());
  if (op.has(4)) samples = samples * by_group(op[4]);

  const Tensor places = prod(extents_of(offsets, 1, axes + 1));
  const Tensor flat = reshape(
      samples, joined({extent_of(x, 0), offset_groups, places, cells, extent_of(images, -1)}));
  const Tensor columns = split_axis(merge_axes(transpose(flat, {0, 1, 4, 3, 2}), 1, 3), 1, groups);
  const Tensor y = merge_axes(matmul(split_axis(flatten(op[1]), 0, groups), columns), 1, 2);
  return reshape(op.has(3) ? y + expand_dims(op[3], 1) : y,
                 joined({extents_of(y, 0, 2), extents_of(offsets, 1, axes + 1)}));
}

constexpr Rule image_table[] = {
    {"Resize Upsample", resized, "0~"},
    {"GridSample", sampled_on_grid, "0~"},
    {"AffineGrid",
     [](const Op& op) {
       return image::affine_grid(op[0], op.folded(1)(Slice{2}),
                                 {.corners = op.flag("align_corners")});
     }},
    {"DeformConv", convolved_at_offsets, "0~"},
};

}  // namespace

std::span<const Rule> image_rules() { return image_table; }

}  // namespace reel::detail::onnx
