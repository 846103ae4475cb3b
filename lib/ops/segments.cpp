#include <reel/segments.hpp>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

// Each row of the result starts as `start`.
Tensor combine_segments(const Tensor& x, const Tensor& ids, const Operand& count, Combine combine,
                        const Tensor& start) {
  const int axes = known_rank(ids);
  known_rank(x, axes);
  const Tensor shape = joined({count_of(count), extents_of(x, axes)});
  return scatter(broadcast_to(start, shape), with_shape(ids, extents_of(x, 0, axes), "the ids"), x,
                 combine);
}

Tensor nothing_of(DType dtype) { return zeros({0}, dtype); }

}  // namespace

Tensor segment_sum(const Tensor& x, const Tensor& ids, Operand count) {
  return composed("segment_sum", [&] {
    return combine_segments(x, ids, count, Combine::add, tensor(0, x.dtype()));
  });
}

Tensor segment_mean(const Tensor& x, const Tensor& ids, Operand count) {
  return in_floats("segment_mean", x, [&](const Tensor& wide) {
    const Tensor sums = segment_sum(wide, ids, count);
    const Tensor members = maximum(segment_sum(filled(shape_of(ids), 1, int64), ids, count), 1);
    return sums / with_trailing_axes(cast(members, wide.dtype()), sums.rank() - 1);
  });
}

Tensor segment_max(const Tensor& x, const Tensor& ids, Operand count) {
  return composed("segment_max", [&] {
    return combine_segments(x, ids, count, Combine::max, max(nothing_of(x.dtype())));
  });
}

Tensor segment_min(const Tensor& x, const Tensor& ids, Operand count) {
  return composed("segment_min", [&] {
    return combine_segments(x, ids, count, Combine::min, min(nothing_of(x.dtype())));
  });
}

std::vector<Tensor> partition(const Tensor& x, const Tensor& ids, int count) {
  return composed("partition", [&] {
    if (count < 1) fail("cannot make {} parts", count);
    const int axes = known_rank(ids);
    const Tensor groups = in_range(with_shape(ids, extents_of(x, 0, axes), "the ids"),
                                   count_of(count), Negatives::refused);
    const Tensor rows = merge_axes(x, 0, axes);
    std::vector<Tensor> parts(count);
    for (int i = 0; i < count; ++i) parts[i] = gather(rows, flatnonzero(groups == i));
    return parts;
  });
}

Tensor stitch(const std::vector<Tensor>& indices, const std::vector<Tensor>& parts) {
  return composed("stitch", [&] {
    if (parts.empty() || indices.size() != parts.size()) {
      fail("needs as many index tensors as parts, and at least one; got {} and {}", indices.size(),
           parts.size());
    }
    std::vector<Tensor> positions;
    std::vector<Tensor> rows;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      require(indices[i], Accepts::integers);
      const int axes = known_rank(indices[i]);
      positions.push_back(
          cast(reshape(with_shape(indices[i], extents_of(parts[i], 0, axes), "the indices"), {-1}),
               int64));
      rows.push_back(merge_axes(parts[i], 0, axes));
    }
    const Tensor given = concat(positions);
    const Tensor ids = checked(given, given >= 0, "an index is negative");
    return combine_segments(concat(rows), ids, maximum(max(ids), -1) + 1, Combine::replace,
                            tensor(0, parts[0].dtype()));
  });
}

}  // namespace reel
