#include <reel/gathering.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// The inputs are the tensor and the indices.
Shape taken_shape(Inputs in, Attributes attributes) {
  require(in[1], Accepts::integers);
  const Shape& x = in[0].shape();
  if (!x.has_rank()) return x;
  const int axis = checked_axis(attributes.as<AxisAttributes>().axis, x.rank());
  if (!in[1].shape().has_rank()) return Shape::any();
  if (x[axis] == 0 && in[1].size() > 0) fail("axis {} of {} is empty", axis, describe(in[0]));
  Shape shape = leading(x, axis);
  for (const std::int64_t extent : in[1].shape()) shape.push_back(extent);
  for (int later = axis + 1; later < x.rank(); ++later) shape.push_back(x[later]);
  return shape;
}

int axis_of(const Backward& b) { return b.attributes.as<AxisAttributes>().axis; }

}  // namespace

REEL_PRIMITIVE(take_op){
    .name = "GatherV2",
    .function = "take",
    .infer = [](Inputs in, Attributes attributes,
                Specs& out) { out.push_back({in[0].dtype(), taken_shape(in, attributes)}); },
    .gradient =
        [](Backward& b) {
          b.results[0] = index_add(filled_like(b.in(), 0), b.in(1), b.grad(), axis_of(b));
        },
    .keeps = Keeps::shapes,
};

REEL_PRIMITIVE(index_add_op){
    .name = "IndexAdd",
    .function = "index_add",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_same_type(in[0], in[2]);
          require_shape(in[2], taken_shape(in, attributes), "the updates");
          like_input<Accepts::numbers>(in, attributes, out);
        },
    .gradient =
        [](Backward& b) {
          b.results[0] = b.grad();
          b.give(2, [&] { return take(b.grad(), b.in(1), axis_of(b)); });
        },
    .keeps = Keeps::shapes,
    .overwrites = Overwrites::matching_input,
};

}  // namespace detail

using namespace detail;

Tensor take(const Tensor& x, const Tensor& indices, int axis) {
  return apply(take_op, {x, indices}, AxisAttributes{axis});
}

Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis) {
  return apply(index_add_op, {x, indices, updates}, AxisAttributes{axis});
}

Tensor segment_sum(const Tensor& x, const Tensor& ids, std::int64_t segments) {
  return composed("segment_sum", [&] {
    require_shape(ids, {x.shape()[0]}, "the ids");
    // Summing no rows leaves one row of zeros, whose shape a graph can follow.
    const Tensor zero_row = sum(stop_gradient(x)(Slice{0, 0}), 0, true);
    return index_add(take(zero_row, zeros({segments}, int64)), ids, x);
  });
}

}  // namespace reel
