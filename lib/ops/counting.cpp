#include <reel/counting.hpp>

#include <cmath>

#include <reel/segments.hpp>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

// Bools have no order of their own.
Tensor orderable(const Tensor& x) { return x.dtype() == boolean ? cast(x, uint8) : x; }

Tensor count_ids(const Tensor& ids, const Tensor& bins) {
  return segment_sum(filled(shape_of(ids), 1, int64), ids, bins);
}

// Edges are rounded as the values were, so that a value meant to lie on one does.
DType edge_type(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : float64; }

}  // namespace

Unique unique(const Tensor& x) {
  return composed("unique", [&] {
    const Tensor flat = reshape(x, {-1});
    const Tensor order = argsort(orderable(flat));
    const Tensor sorted = gather(flat, order);
    const Tensor before = roll(sorted, 1, 0);
    Tensor differs = sorted != before;
    if (is_floating(x.dtype())) differs = differs & ~isnan(before);
    const Tensor starts_run = with_slice(differs, {Slice{0, 1}}, true);
    const Tensor runs = cumsum(cast(starts_run, int64)) - 1;
    const Tensor first = gather(order, flatnonzero(starts_run));
    return Unique{.values = gather(flat, first),
                  .first = first,
                  .inverse = reshape(scatter(runs, order, runs), shape_of(x)),
                  .counts = count_ids(runs, size_of(first))};
  });
}

Tensor isin(const Tensor& x, const Tensor& values) {
  return composed("isin", [&] {
    require_same_type(x, values);
    const Tensor sorted = sort(reshape(orderable(values), {-1}));
    const Tensor sought = orderable(x);
    const Tensor found = searchsorted(sorted, sought) < searchsorted(sorted, sought, Side::right);
    return is_floating(x.dtype()) ? found & ~isnan(x) : found;
  });
}

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  return composed("bincount", [&] {
    require(x, Accepts::integers);
    if (options.min_length < 0) fail("the least length cannot be {}", options.min_length);
    const Tensor bins = clip(max(cast(x, int64)), options.min_length - 1, INT64_MAX - 1) + 1;
    const Tensor ids = in_range(x, bins, Negatives::refused);
    if (!options.weights.defined()) return count_ids(ids, bins);
    return segment_sum(with_shape(options.weights, shape_of(x), "the weights"), ids, bins);
  });
}

Tensor histogram(const Tensor& x, const Tensor& edges) {
  return composed("histogram", [&] {
    require(x, Accepts::numbers);
    require_shape(edges, {unknown}, "the edges");
    const Tensor given = cast(edges, float64);
    const Tensor bounds =
        checked(given, all(given(Slice{1}) >= given(Slice{.stop = -1})) & (size_of(edges) > 1),
                "the edges must be two or more, in ascending order");
    const Tensor values = cast(reshape(x, {-1}), float64);
    // The first bin and the last gather what lies outside, and are dropped.
    const Tensor bins =
        where(values == bounds(-1), size_of(edges) - 1, searchsorted(bounds, values, Side::right));
    return count_ids(bins, size_of(edges) + 1)(Slice{1, -1});
  });
}

Tensor histogram(const Tensor& x, std::initializer_list<double> edges) {
  return histogram(x, cast(tensor(std::vector(edges)), edge_type(x)));
}

Tensor histogram(const Tensor& x, const EqualBins& edges) {
  const auto [bins, low, high] = edges;
  if (bins < 1 || bins == INT64_MAX || low >= high || !std::isfinite(high - low)) {
    fail("histogram: cannot make {} bins from {} to {}", bins, low, high);
  }
  const Tensor each = cast(arange(bins + 1), float64) * ((high - low) / bins) + low;
  return histogram(x, cast(with_slice(each, {-1}, high), edge_type(x)));
}

}  // namespace reel
