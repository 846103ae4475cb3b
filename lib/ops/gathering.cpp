// Gathering and scattering along one axis, each the gradient of the other.
#include <reel/gathering.hpp>

#include <array>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/sparse.hpp"

namespace reel {
namespace detail {
namespace {

// The inputs are the tensor and the indices.
Shape gathered_shape(Inputs in, Attributes attributes) {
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

void gather_gradient(Backward& b) {
  const Tensor& indices = b.in(1);
  if (indices.rank() == unknown ||
      (axis_of(b) != 0 && (b.in().rank() == unknown || axis_of(b) != -b.in().rank()))) {
    const Tensor total = b.results[0].defined() ? std::move(b.results[0]) : filled_like(b.in(), 0);
    b.results[0] = apply(scatter_add_op, {{total, true}, indices, b.grad()}, b.attributes);
    return;
  }
  const SparseRows rows{cast(reshape(indices, {-1}), int64),
                        merge_axes(b.grad(), 0, indices.rank())};
  b.results[0] = b.results[0].defined()
                     ? apply(scatter_add_op, {{b.results[0], true}, rows.indices, rows.values},
                             AxisAttributes{0})
                     : sparse_like(b.in(), rows);
}

void scatter_add_gradient(Backward& b) {
  b.results[0] = b.grad();
  b.give(2, [&] { return gather(b.grad(), b.in(1), axis_of(b)); });
}

void scatter_replace_gradient(Backward& b) {
  const Tensor& indices = b.in(1);
  const int axis = axis_of(b);
  b.give(2, [&] {
    if (lasting_shape(indices).size() == 1) return gather(b.grad(), indices, axis);
    const Tensor turns = reshape(arange(size_of(indices)), shape_of(indices));
    const Tensor last = scatter(filled(extent_of(b.in(), axis)(newaxis), 0, int64), indices, turns);
    const int later_axes = axis < 0 ? -axis - 1 : known_rank(b.in()) - axis - 1;
    return where(with_trailing_axes(gather(last, indices) == turns, later_axes),
                 gather(b.grad(), indices, axis), 0);
  });
  // Last, so that a plan can write it in place.
  b.give(0, [&] {
    return scatter(b.grad(), indices, filled_like(b.in(2), 0), Combine::replace, axis);
  });
}

void scatter_extreme_gradient(Backward& b) {
  const Tensor& indices = b.in(1);
  const DType dtype = b.out().dtype();
  const Tensor kept = cast(b.in() == b.out(), dtype);
  const Tensor chosen = cast(b.in(2) == gather(b.out(), indices, axis_of(b)), dtype);
  const Tensor share = b.grad() / scatter(kept, indices, chosen, Combine::add, axis_of(b));
  b.give(0, [&] { return kept * share; });
  b.give(2, [&] { return chosen * gather(share, indices, axis_of(b)); });
}

// (x, indices, updates) -> x with the updates
template <Accepts accepted>
constexpr Primitive scattering(Opcode opcode, std::string_view name, Keeps keeps,
                               void (*gradient)(Backward&)) {
  return {.name = name,
          .function = "scatter",
          .opcode = opcode,
          .infer =
              [](Inputs in, Attributes attributes, Specs& out) {
                require_same_type(in[0], in[2]);
                require_shape(in[2], gathered_shape(in, attributes), "the updates");
                like_input<accepted>(in, attributes, out);
              },
          .gradient = gradient,
          .keeps = keeps,
          .overwrites = Overwrites::matching_input};
}

}  // namespace

REEL_PRIMITIVE(gather_op){
    .name = "GatherV2",
    .function = "gather",
    .opcode = Opcode::gather,
    .infer = [](Inputs in, Attributes attributes,
                Specs& out) { out.push_back({in[0].dtype(), gathered_shape(in, attributes)}); },
    .gradient = gather_gradient,
    .keeps = Keeps::shapes,
    .accumulates = true,
};

REEL_PRIMITIVE(scatter_replace_op) = scattering<Accepts::anything>(Opcode::scatter_replace,
                                                                   "IndexReplace", Keeps::shapes,
                                                                   scatter_replace_gradient);
REEL_PRIMITIVE(scatter_add_op) = scattering<Accepts::numbers>(Opcode::scatter_add, "IndexAdd",
                                                              Keeps::shapes, scatter_add_gradient);
REEL_PRIMITIVE(scatter_max_op) = scattering<Accepts::numbers>(Opcode::scatter_max, "IndexMax",
                                                              Keeps::everything,
                                                              scatter_extreme_gradient);
REEL_PRIMITIVE(scatter_min_op) = scattering<Accepts::numbers>(Opcode::scatter_min, "IndexMin",
                                                              Keeps::everything,
                                                              scatter_extreme_gradient);

// (a bool tensor, how many of it are true) -> their positions
REEL_PRIMITIVE(nonzero_op){
    .name = "NonZero",
    .function = "flatnonzero",
    .opcode = Opcode::nonzero,
    .infer = [](Inputs in, Attributes, Specs& out) { out.push_back({int64, shape_from(in[1])}); },
};

}  // namespace detail

using namespace detail;

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  return apply(gather_op, {x, indices}, AxisAttributes{axis});
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine,
               int axis) {
  constexpr std::array by_combine = {&scatter_replace_op, &scatter_add_op, &scatter_max_op,
                                     &scatter_min_op};
  return apply(*by_combine.at(static_cast<std::size_t>(combine)), {x, indices, updates},
               AxisAttributes{axis});
}

Tensor flatnonzero(const Tensor& x) {
  const Tensor flags = x.dtype() == boolean ? x : x != 0;
  return apply(nonzero_op, {flags, sum(cast(flags, int64))(newaxis)});
}

Tensor argwhere(const Tensor& x) {
  const Tensor extents = maximum(shape_of(x), 1);
  const Tensor strides = cumprod(extents, 0, {.exclusive = true, .reverse = true});
  return mod(floor_divide(expand_dims(flatnonzero(x), 1), strides), extents);
}

}  // namespace reel
