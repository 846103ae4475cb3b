// Rotary positions (Su and others, 2021).
#include <reel/attention.hpp>

#include "ops/extremes.hpp"
#include "ops/named_primitives.hpp"

namespace reel {
namespace detail {
namespace {

// The first or the second member of each pair, for as many pairs as `cosines` has columns.
Tensor members(const Tensor& x, const Tensor& cosines, Attributes attributes, int which) {
  const std::int64_t pairs = cosines.shape()[-1];
  return as_computed(attributes.as<RotaryAttributes>().interleaved
                         ? x(ellipsis, Slice{which, 2 * pairs, 2})
                         : x(ellipsis, Slice{which * pairs, (which + 1) * pairs}));
}

Tensors rotary_in_ops(Inputs in, Attributes attributes) {
  const Tensor a = members(in[0], in[1], attributes, 0);
  const Tensor b = members(in[0], in[1], attributes, 1);
  std::vector<Tensor> parts{a * in[1] - b * in[2], b * in[1] + a * in[2]};
  if (attributes.as<RotaryAttributes>().interleaved) {
    parts = {merge_axes(stack(parts, -1), in[0].rank() - 1, 2)};
  }
  if (const std::int64_t turned = 2 * in[1].shape()[-1]; turned != in[0].shape()[-1]) {
    parts.push_back(as_computed(in[0](ellipsis, Slice{turned, {}})));
  }
  return {cast(concat(parts, -1), in[0].dtype())};
}

void infer_rotary(Inputs in, Attributes /*attributes*/, Specs& out) {
  require(in[0], Accepts::floats);
  known_rank(in[0], 1);
  const Shape rows = leading(in[0].shape(), -1);
  const std::int64_t pairs = in[1].shape()[-1];
  if (pairs == unknown || (in[0].shape()[-1] != unknown && 2 * pairs > in[0].shape()[-1])) {
    fail("cannot turn {} by the angles {}", describe(in[0]), describe(in[1]));
  }
  if (!broadcast_shapes(rows, leading(in[1].shape(), -1)).compatible_with(rows)) {
    fail("the positions {} do not broadcast to the rows of {}", leading(in[1].shape(), -1),
         describe(in[0]));
  }
  out.push_back({in[0].dtype(), in[0].shape()});
}

void rotary_gradient(Backward& b) {
  const auto member = [&](const Tensor& x, int which) {
    return members(x, b.in(1), b.attributes, which);
  };
  b.give(0, [&] { return apply(rotary_op, {b.grad(), b.in(1), -b.in(2)}, b.attributes); });
  b.give(1, [&] {
    return sum_like(
        member(b.grad(), 0) * member(b.in(), 0) + member(b.grad(), 1) * member(b.in(), 1), b.in(1));
  });
  b.give(2, [&] {
    return sum_like(
        member(b.grad(), 1) * member(b.in(), 0) - member(b.grad(), 0) * member(b.in(), 1), b.in(2));
  });
}

}  // namespace

// (x, cosines, sines) -> x with its pairs turned. Both have the type that x is computed in.
REEL_PRIMITIVE(rotary_op){
    .name = "Rotary",
    .function = "rotary",
    .opcode = Opcode::rotary,
    .infer = infer_rotary,
    .gradient = rotary_gradient,
    .keeps = Keeps::inputs,
    .decompose = rotary_in_ops,
};

}  // namespace detail

Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
  using namespace detail;
  return composed("rotary", [&] {
    require(x, Accepts::floats);
    require(positions, Accepts::numbers);
    const FullPrecision decided;
    Tensor frequencies = options.frequencies;
    if (!frequencies.defined()) {
      const std::int64_t depth = known_rank(x, 1) > 0 ? x.shape()[-1] : unknown;
      if (depth < 0 || depth % 2 != 0 || !(options.base > 0)) {
        fail("needs a known, even depth and a positive base, got {} and {}", describe(x),
             options.base);
      }
      frequencies = pow(tensor(options.base, float64), arange(0, depth, 2, float64) / -depth);
    }
    require_shape(frequencies, {unknown}, "the frequencies");
    // In float32, the angle at position 100,000 would be wrong in its third digit.
    const Tensor angles = expand_dims(cast(positions, float64), -1) * cast(frequencies, float64);
    const DType wide = computed_as(x.dtype());
    return apply(rotary_op, {x, cast(cos(angles), wide), cast(sin(angles), wide)},
                 RotaryAttributes{options.interleaved});
  });
}

}  // namespace reel
