// Ops on the values of images, and on boxes.
#include <reel/image.hpp>

#include <cmath>

#include <reel/statistics.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {

// (boxes, scores, limit, most overlap, least score) -> the positions that stay, then -1 for the
// rest
REEL_PRIMITIVE(suppress_op){
    .name = "NonMaxSuppressionV4",
    .function = "",
    .opcode = Opcode::suppress,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require(in[0], Accepts::floats);
          require_same_type(in[0], in[1]);
          require_shape(in[0], {unknown, 4}, "the boxes");
          require_shape(in[1], {in[0].shape()[0]}, "the scores");
          if (in[1].size() > INT32_MAX) fail("there can be at most {} boxes", INT32_MAX);
          out.push_back({int32, {in[0].shape()[0]}});
        },
};

}  // namespace detail

using namespace detail;

namespace {

// The bits that a value of an integer type has for its size.
int brightness_bits(DType dtype) {
  return 8 * static_cast<int>(item_size(dtype)) - (is_unsigned(dtype) ? 0 : 1);
}

// Runs `compute` in floating point, which 8-bit differences need.
template <class Compute>
Tensor on_brightness(std::string_view function, const Tensor& images, const Compute& compute) {
  return in_floats(function, is_integer(images.dtype()) ? cast(images, float32) : images,
                   [&](const Tensor& wide) {
                     known_rank(wide, 3);
                     return compute(wide, Axes{-3, -2, -1});
                   });
}

}  // namespace

Tensor image::total_variation(const Tensor& images) {
  return on_brightness("image::total_variation", images, [](const Tensor& x, const Axes& axes) {
    constexpr Slice all{};
    constexpr Slice later{1};
    constexpr Slice earlier{.stop = -1};
    return sum(abs(x(ellipsis, later, all, all) - x(ellipsis, earlier, all, all)), axes) +
           sum(abs(x(ellipsis, later, all) - x(ellipsis, earlier, all)), axes);
  });
}

Tensor image::standardize(const Tensor& images) {
  return on_brightness("image::standardize", images, [](const Tensor& given, const Axes& axes) {
    // Measured from one of its own pixels, a flat image is exactly zero.
    const Tensor x = given - max(stop_gradient(given), axes, true);
    const Moments found = moments(x, axes, true);
    return (x - found.mean) *
           rsqrt(maximum(found.variance, 1 / cast(prod(extents_of(x, -3)), x.dtype())));
  });
}

Tensor image::convert(const Tensor& images, DType dtype) {
  return composed("image::convert", [&] {
    const DType from = images.dtype();
    require(images, Accepts::numbers);
    if (dtype == boolean) fail("cannot convert to bool");
    const auto levels = [](DType integer) { return std::ldexp(1.0, brightness_bits(integer)); };
    if (is_floating(from) && is_floating(dtype)) return cast(images, dtype);
    if (is_floating(from)) {
      return cast(cast(images, computed_as(from)) * (levels(dtype) - 0.5), dtype);
    }
    if (is_floating(dtype)) {
      return cast(cast(images, computed_as(dtype)) / (levels(from) - 1), dtype);
    }
    const Tensor kept = is_unsigned(dtype) ? maximum(images, 0) : images;
    const int shift = brightness_bits(dtype) - brightness_bits(from);
    return shift >= 0 ? left_shift(cast(kept, dtype), shift)
                      : cast(right_shift(kept, -shift), dtype);
  });
}

Tensor image::non_max_suppression(const Tensor& boxes, const Tensor& scores, Operand limit,
                                  const SuppressionOptions& options) {
  return composed("image::non_max_suppression", [&] {
    if (std::isnan(options.max_overlap) || options.max_overlap < 0 || options.max_overlap > 1) {
      fail("the overlap must be from 0 to 1, got {}", options.max_overlap);
    }
    require(boxes, Accepts::floats);
    const Tensor positions = apply(
        suppress_op, {boxes, scores, count_of(limit), tensor(options.max_overlap, boxes.dtype()),
                      tensor(options.min_score, boxes.dtype())});
    return positions(positions >= 0);
  });
}

}  // namespace reel
