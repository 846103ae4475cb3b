// Resizing, crops and boxes.
#include <cmath>

#include <reel/image.hpp>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

Tensor resized(const Op& op, const Tensor& images, const Tensor& size) {
  using image::Grid;
  const Grid grid = op.flag("align_corners")        ? Grid::corners
                    : op.flag("half_pixel_centers") ? Grid::half_pixel
                                                    : Grid::origin;
  const bool blends = op.node().op().starts_with("ResizeBilinear");
  return image::resize(with_rank(images, 4), assumed(size, {2}),
                       {blends ? image::Method::bilinear : image::Method::nearest, grid});
}

Tensor resize_gradient(const Op& op, const Tensor& sizes) {
  const Tensor upstream = with_rank(op[0], 4);
  return transposed_map(
      [&](const Tensor& images) { return resized(op, images, extents_of(upstream, 1, 3)); }, sizes,
      upstream);
}

Tensor cropped(const Op& op, const Tensor& images, const Tensor& boxes, const Tensor& sources,
               const Tensor& size) {
  const image::Method method =
      op.text("method", "bilinear") == "nearest" ? image::Method::nearest : image::Method::bilinear;
  return image::crop_and_resize(cast(with_rank(images, 4), float32), with_rank(boxes, 2),
                                with_rank(sources, 1), assumed(size, {2}),
                                {method, op.real("extrapolation_value", 0)});
}

Values crop_gradient_by_images(const Op& op) {
  const auto crop = [&](const Tensor& images) {
    return cropped(op, images, op[1], op[2], extents_of(with_rank(op[0], 4), 1, 3));
  };
  return cast(transposed_map(crop, assumed(sizes_at(op, 3), {4}), op[0]), op.type("T"));
}

// Each version takes one more of its settings as an input.
Values suppressed(const Op& op) {
  const DType dtype = op[0].dtype();
  const Tensor limit = count_at(op, 2);
  const Tensor overlap = op.size() > 3 ? cast(assumed(op[3], {}), dtype)
                                       : tensor(op.real("iou_threshold", 0.5F), dtype);
  const Tensor least = op.size() > 4 ? cast(assumed(op[4], {}), dtype) : tensor(-INFINITY, dtype);
  const Tensor all =
      apply(suppress_op,
            {op[0], op[1], limit,
             checked(overlap, (overlap >= 0) & (overlap <= 1), "the overlap must be from 0 to 1"),
             least});
  const Tensor kept = all(with_rank(all, 1) >= 0);
  if (!op.is("NonMaxSuppressionV4")) return kept;
  const Tensor padding = filled(joined({limit - size_of(kept)}), 0, int32);
  return {op.flag("pad_to_max_output_size") ? concat({kept, padding}) : kept,
          cast(size_of(kept), int32)};
}

constexpr Rule image_table[] = {
    {"ResizeBilinear",
     [](const Op& op) { return resized(op, cast(op[0], float32), sizes_at(op, 1)); }},
    {"ResizeNearestNeighbor", [](const Op& op) { return resized(op, op[0], sizes_at(op, 1)); }},
    {"ResizeBilinearGrad",
     [](const Op& op) {
       return cast(resize_gradient(op, shape_of(with_rank(op[1], 4))), op[1].dtype());
     }},
    {"ResizeNearestNeighborGrad",
     [](const Op& op) {
       return resize_gradient(
           op, joined({extent_of(op[0], 0), assumed(sizes_at(op, 1), {2}), extent_of(op[0], 3)}));
     }},
    {"CropAndResize",
     [](const Op& op) { return cropped(op, op[0], op[1], op[2], sizes_at(op, 3)); }},
    {"CropAndResizeGradImage", crop_gradient_by_images},
    {"CropAndResizeGradBoxes",
     [](const Op& op) {
       return pulled_back(
           [&](const Tensor& boxes) {
             return cropped(op, op[1], boxes, op[3], extents_of(with_rank(op[0], 4), 1, 3));
           },
           op[2], op[0]);
     }},
    {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4", suppressed},
};

}  // namespace

std::span<const Rule> image_rules() { return image_table; }

}  // namespace reel::detail
