#include "trace/formats/simpler_ops.hpp"

#include <cmath>

namespace reel::detail {
namespace {

// For each of `rank` axes, whether `axes` lists it.
Tensor listed_axes(const Tensor& axes, const Tensor& rank) {
  return any(expand_dims(arange(rank), 1) == mod(cast(reshape(axes, {-1}), int64), rank), 1);
}

Tensor signs_of(const Tensor& x) { return where(x < 0, tensor(-1, x.dtype()), 1); }

}  // namespace

Tensor expanded_by_reshape(const Tensor& x, const Tensor& axes) {
  const Tensor rank = size_of(shape_of(x)) + size_of(axes);
  return reshape(x, scatter(filled(joined({rank}), 1, int64), flatnonzero(~listed_axes(axes, rank)),
                            shape_of(x)));
}

Tensor squeezed_by_reshape(const Tensor& x, const Tensor& axes) {
  return reshape(x, gather(shape_of(x), flatnonzero(~listed_axes(axes, size_of(shape_of(x))))));
}

Tensor positions_in_range(const Tensor& indices, const Tensor& extent,
                          const RangeAttributes& range) {
  const Tensor given = cast(indices, int64);
  const Tensor positions =
      range.negatives_from_the_end ? where(given < 0, given + extent, given) : given;
  return checked(positions, (positions >= 0) & (positions < extent), "an index is out of range");
}

// A quotient may be rounded up to a whole number. The remainder tells.
Tensor floor_of_quotient(const Tensor& a, const Tensor& b) {
  return in_floats("floor_divide", a, [&](const Tensor& top) {
    const Tensor bottom = cast(b, top.dtype());
    const Tensor rounded = top / bottom;
    const Tensor whole = floor(rounded);
    return where((whole == rounded) & (abs(mod(top, bottom)) * 2 >= abs(bottom)), whole - 1, whole);
  });
}

Saturation saturation_of(const Tensor& x, DType to) {
  const Tensor ends = cast(tensor({-INFINITY, INFINITY}), to);
  // The largest 64-bit integers round up to a float that is past them.
  const auto low = ends(0).item<double>();
  const auto high = ends(1).item<double>();
  const Tensor wide = cast(x, float64);
  const Tensor is_past = wide >= high;
  return {where(isnan(wide) | is_past, 0, maximum(wide, low)), is_past, ends(1)};
}

Tensor signs_of_columns(const Tensor& x) {
  const Tensor rows = expand_dims(arange(extent_of(x, -2)), 1);
  return signs_of(sum(where(rows == expand_dims(argmax(abs(x), -2), -2), x, 0), -2, true));
}

Tensors qr_with_signs(const Tensor& q, const Tensor& r) {
  const Tensor signs = signs_of(diagonal(r));
  return {q * expand_dims(signs, -2), r * expand_dims(signs, -1)};
}

Tensors svd_with_signs(const Tensor& u, const Tensor& s, const Tensor& v) {
  const Tensor signs = signs_of_columns(u);
  return {u * signs, s, matrix_transpose(v * signs)};
}

FilterBlocks::FilterBlocks(Tensor filter_sizes, const Tensor& channels)
    : filter(std::move(filter_sizes)), groups(floor_divide(channels, maximum(filter(-2), 1))) {}

Tensor FilterBlocks::sizes(Operand input_groups) const {
  return joined({prod(filter(Slice{0, -2})), input_groups, filter(-2), groups,
                 floor_divide(filter(-1), maximum(groups, 1))});
}

Tensor FilterBlocks::only_own(const Tensor& blocks) const {
  return where(arange(groups)(Slice{}, newaxis, newaxis, newaxis) == expand_dims(arange(groups), 1),
               blocks, 0);
}

Tensor ungrouped_filter(const Tensor& filter, const Tensor& channels) {
  const FilterBlocks blocks(shape_of(filter), channels);
  return reshape(blocks.only_own(reshape(filter, blocks.sizes(1))),
                 joined({extents_of(filter, 0, -2), channels, extent_of(filter, -1)}));
}

}  // namespace reel::detail
