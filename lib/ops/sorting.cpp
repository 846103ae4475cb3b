#include <reel/sorting.hpp>

#include <cmath>

#include "ops/all.hpp"

namespace reel {
namespace detail {

// x -> the positions of the first `count` elements of each row, in order
REEL_PRIMITIVE(ranking_op){
    .name = "Ranking",
    .function = "",
    .opcode = Opcode::ranking,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require(in[0], Accepts::numbers);
          Shape shape = in[0].shape();
          const std::int64_t length = shape[-1];
          const std::int64_t count = attributes.as<RankingAttributes>().count.value_or(length);
          if (length != unknown && count > length) {
            fail("the rows of {} do not have {} elements", describe(in[0]), count);
          }
          shape.set(-1, count);
          out.push_back({int64, shape});
        },
};

REEL_PRIMITIVE(searchsorted_op){
    .name = "SearchSorted",
    .function = "searchsorted",
    .opcode = Opcode::searchsorted,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require_same_type(in[0], in[1]);
          require(in[0], Accepts::numbers);
          const Shape& sorted = in[0].shape();
          const bool by_rows = sorted.rank() > 1 && in[1].rank() != 0 &&
                               leading(sorted, -1).compatible_with(leading(in[1].shape(), -1));
          if (sorted.has_rank() && sorted.rank() != 1 && !by_rows) {
            fail("the sorted values must be a vector, or have a row for each of {}; got {}",
                 describe(in[1]), describe(in[0]));
          }
          out.push_back({int64, in[1].shape()});
        },
};

namespace {

// x[..., positions[..., i]]
Tensor take_in_rows(const Tensor& x, const Tensor& positions) {
  const Tensor lengths = broadcast_to(shape_of(x)(-1), shape_of(sum(positions, -1, true)));
  const Tensor starts =
      reshape(cumsum(reshape(lengths, {-1}), 0, {.exclusive = true}), shape_of(lengths));
  return gather(reshape(x, {-1}), positions + starts);
}

}  // namespace
}  // namespace detail

using namespace detail;

Tensor argsort(const Tensor& x, Order order) {
  return composed("sort", [&] {
    return apply(ranking_op, {x}, RankingAttributes{std::nullopt, order == Order::descending});
  });
}

Tensor sort(const Tensor& x, Order order) { return take_in_rows(x, argsort(x, order)); }

TopK top_k(const Tensor& x, std::int64_t k) {
  return composed("top_k", [&] {
    if (k < 0) fail("k cannot be {}", k);
    const Tensor indices = apply(ranking_op, {x}, RankingAttributes{k, true});
    return TopK{take_in_rows(x, indices), indices};
  });
}

Tensor in_top_k(const Tensor& scores, const Tensor& labels, std::int64_t k) {
  return composed("in_top_k", [&] {
    const Tensor classes = in_range(with_shape(labels, extents_of(scores, 0, -1), "the labels"),
                                    extent_of(scores, -1), Negatives::refused);
    const Tensor own = take_in_rows(scores, expand_dims(classes, -1));
    return (sum(cast(scores > own, int64), -1) < k) & ~any(isnan(scores), -1) &
           (squeeze(own, -1) > -INFINITY);
  });
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, Side side) {
  return apply(searchsorted_op, {sorted, values}, SearchAttributes{side == Side::right});
}

}  // namespace reel
