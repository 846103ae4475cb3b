// Primitives in other ops, for the exporters of formats whose own ops lack some of their meaning.
#pragma once

#include "ops/all.hpp"

namespace reel::detail {

// `expand_dims` and `squeeze`, for axes that are known only in a run.
Tensor expanded_by_reshape(const Tensor& x, const Tensor& axes);
Tensor squeezed_by_reshape(const Tensor& x, const Tensor& axes);

// `in_range`.
Tensor positions_in_range(const Tensor& indices, const Tensor& extent,
                          const RangeAttributes& range);

// `floor_divide` of floats.
Tensor floor_of_quotient(const Tensor& a, const Tensor& b);

// A cast of floats to integers is `highest` where `is_past`, and elsewhere a plain cast of
// `within`.
struct Saturation {
  Tensor within;
  Tensor is_past;
  Tensor highest;
};
Saturation saturation_of(const Tensor& x, DType to);

// Factors with the signs that reel's have, from any. A column's is that of its largest component.
Tensor signs_of_columns(const Tensor& x);
Tensors qr_with_signs(const Tensor& q, const Tensor& r);
// It gives the transpose of `v`.
Tensors svd_with_signs(const Tensor& u, const Tensor& s, const Tensor& v);

// A grouped filter as an ungrouped one of blocks: [window, group of inputs, input, group of
// outputs, output].
struct FilterBlocks {
  FilterBlocks(Tensor filter_sizes, const Tensor& channels);

  Tensor sizes(Operand input_groups) const;
  // With zeros off the diagonal.
  Tensor only_own(const Tensor& blocks) const;

  Tensor filter;  // its sizes
  Tensor groups;
};

// The filter that does the same in one group, for images with so many `channels`.
Tensor ungrouped_filter(const Tensor& filter, const Tensor& channels);

}  // namespace reel::detail
