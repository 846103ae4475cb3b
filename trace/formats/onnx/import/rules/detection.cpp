// Ops on boxes.
#include <cmath>

#include "ops/interpolation.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

Values suppressed(const Op& op) {
  constexpr std::int64_t most_recorded_lists = 1024;
  const auto is_given = [&](int i) { return op.has(i) && op[i].size() != 0; };
  Tensor boxes = with_rank(op[0], 3, "the boxes");
  const Tensor scores = with_rank(op[1], 3, "the scores");
  if (op.flag("center_point_box")) {
    const std::vector<Tensor> halves = split(boxes, 2, -1);
    boxes = concat({halves[0] - halves[1] / 2, halves[0] + halves[1] / 2}, -1);
  }
  const Tensor limit =
      is_given(2) ? clip(as_scalar(op[2]), 0, extent_of(scores, 2)) : tensor(0, int64);
  const image::SuppressionOptions options{is_given(3) ? op.number(3) : 0,
                                          is_given(4) ? op.number(4) : -INFINITY};
  const Shape lists{known_extent(scores, 0), known_extent(scores, 1)};
  record_at_most(most_recorded_lists, lists.size(), "classes");
  std::vector<Tensor> rows{zeros({0, 3}, int64)};
  for (std::int64_t list = 0; list < lists.size() && scores.shape()[2] != 0; ++list) {
    const std::int64_t item = list / lists[1];
    const std::int64_t kind = list % lists[1];
    const Tensor kept =
        cast(image::non_max_suppression(boxes(item), scores(item, kind), limit, options), int64);
    rows.push_back(stack({filled_like(kept, item), filled_like(kept, kind), kept}, 1));
  }
  return concat(rows);
}

// A count that is a tensor keeps a recording from computing very many of them.
Tensor bin_numbers(std::int64_t count, DType dtype) { return cast(arange(tensor(count)), dtype); }

// One spatial axis of the regions, each cut into bins with some samples in each.
struct Bins {
  Bins(const Op& op, const Tensor& corners, int axis, const Tensor& images)
      : extent(cast(extent_of(images, axis + 1), corners.dtype())),
        count(op.integer(axis == 0 ? "output_height" : "output_width", 1)) {
    const bool is_aligned =
        op.choice("coordinate_transformation_mode", "half_pixel output_half_pixel") == 0 &&
        op.opset() >= 16;
    const std::int64_t ratio = op.integer("sampling_ratio", 0);
    if (count < 1 || count > INT32_MAX || ratio > INT32_MAX)
      fail<BadGraph>("it cannot have {} bins of {} samples", count, ratio);
    start = corners(Slice{}, 1 - axis, newaxis) - (is_aligned ? 0.5 : 0);
    const Tensor length = corners(Slice{}, 3 - axis, newaxis) - corners(Slice{}, 1 - axis, newaxis);
    width = (is_aligned ? length : maximum(length, 1)) / count;
    samples = ratio > 0 ? filled_like(width, ratio) : maximum(ceil(width), 0);
    most = ratio > 0 ? tensor(ratio) : maximum(cast(max(samples), int64), 1);
  }

  // For a sample of each bin, [regions, bins]: where it lies, and whether it counts.
  std::pair<Tensor, Tensor> sample(const Tensor& number) const {
    const Tensor own = cast(number, width.dtype());
    const Tensor at =
        start + (bin_numbers(count, width.dtype()) + (own + 0.5) / maximum(samples, 1)) * width;
    return {clip(at, 0, extent - 1), (at >= -1) & (at <= extent) & (own < samples)};
  }

  Tensor extent;
  std::int64_t count;
  Tensor start{};
  Tensor width{};
  Tensor samples{};
  Tensor most{};
};

// A loop takes one sample of every bin at a time, so memory does not grow with their number.
Values aligned_regions(const Op& op) {
  const Tensor images = as_computed(channels_last(with_rank(op[0], 4)));
  const Tensor corners = as_computed(assumed(op[1], {unknown, 4})) * op.real("spatial_scale", 1);
  const Tensor which =
      with_trailing_axes(in_range(op[2], extent_of(images, 0), Negatives::refused), 2);
  const Bins rows(op, corners, 0, images);
  const Bins columns(op, corners, 1, images);
  const Interpolation how{.method = image::Method::bilinear,
                          .takes_largest_tap = op.choice("mode", "avg max") == 1};
  const auto add_sample = [&](const Tensor& total, const Tensor& number) {
    const Tensor row = floor_divide(number, columns.most);
    const Tensor column = mod(number, columns.most);
    const auto [y, y_counts] = rows.sample(row);
    const auto [x, x_counts] = columns.sample(column);
    const Tensor pixels =
        sampled_at(images, which, {expand_dims(y, 2), expand_dims(x, 1)}, how, image::Border::edge);
    const Tensor sample =
        where(expand_dims(expand_dims(y_counts, 2) & expand_dims(x_counts, 1), 3), pixels, 0);
    if (!how.takes_largest_tap) return assumed(total + sample, total.shape());
    const Tensor is_own =
        (cast(row, y.dtype()) < rows.samples) & (cast(column, x.dtype()) < columns.samples);
    const Tensor larger = where(with_trailing_axes(is_own, 2), maximum(total, sample), total);
    return assumed(where(number == 0, sample, larger), total.shape());
  };
  const Tensor none =
      zeros(joined({extent_of(corners, 0), rows.count, columns.count, extent_of(images, 3)}),
            images.dtype());
  const Tensor total = foldl(add_sample, arange(rows.most * columns.most), none);
  const Tensor counts = with_trailing_axes(maximum(rows.samples * columns.samples, 1), 2);
  return channels_first(cast(how.takes_largest_tap ? total : total / counts, op[0].dtype()));
}

Values pooled_regions(const Op& op) {
  const Tensor images = with_rank(op[0], 4);
  const Dims bins = op.integers("pooled_shape");
  if (bins.size() != 2 || std::min(bins[0], bins[1]) < 1)
    fail<BadGraph>("it needs two positive numbers of bins");
  const double scale = op.real("spatial_scale", 1);
  const auto pool_region = [&](const Tensor& region) {
    const Tensor scaled = cast(region, float32) * scale;
    const Tensor corners = sign(scaled) * floor(abs(scaled) + 0.5);
    Tensor x = gather(images, cast(region(0), int64));
    Tensor is_filled = tensor(true);
    for (const int axis : {1, 0}) {
      const Tensor width = maximum(corners(4 - axis) - corners(2 - axis) + 1, 1) / bins[axis];
      const Tensor edges = expand_dims(bin_numbers(bins[axis], float32), 1);
      const Tensor pixels = cast(arange(extent_of(x, -1)), float32) - corners(2 - axis);
      const Tensor inside = (pixels >= floor(edges * width)) & (pixels < ceil((edges + 1) * width));
      x = matrix_transpose(max(where(inside, expand_dims(x, -2), -INFINITY), -1));
      is_filled = is_filled & with_trailing_axes(any(inside, 1), 1 - axis);
    }
    return where(is_filled, x, 0);
  };
  return map_fn(pool_region, assumed(op[1], {unknown, 5}));
}

constexpr Rule detection_table[] = {
    {"NonMaxSuppression", suppressed, "int64:2"},
    {"RoiAlign", aligned_regions, "0~"},
    {"MaxRoiPool", pooled_regions, "0~"},
};

}  // namespace

std::span<const Rule> detection_rules() { return detection_table; }

}  // namespace reel::detail::onnx
