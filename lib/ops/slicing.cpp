// Index expressions, for reading and for writing.
#include <reel/shaping.hpp>

#include <algorithm>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/selection.hpp"

namespace reel {
namespace detail {
namespace {

struct Expression {
  SliceAttributes attributes;
  Tensor numbers;
};

bool holds_tensors(std::span<const Index> indices) {
  return std::ranges::any_of(indices, [](const Index& index) {
    return std::holds_alternative<std::shared_ptr<const Tensor>>(Access::value(index));
  });
}

Expression encode(std::span<const Index> indices) {
  using Kind = SliceAttributes::Kind;
  Expression expression;
  SmallVector<std::int64_t, 18> numbers;
  for (const Index& index : indices) {
    Slice range;
    Kind kind =
        std::holds_alternative<Ellipsis>(Access::value(index)) ? Kind::ellipsis : Kind::new_axis;
    if (const auto* position = std::get_if<std::int64_t>(&Access::value(index))) {
      kind = Kind::position;
      range.start = *position;
    } else if (const auto* slice = std::get_if<Slice>(&Access::value(index))) {
      kind = Kind::range;
      range = *slice;
    }
    expression.attributes.items.push_back({kind, range.start.has_value(), range.stop.has_value()});
    for (const auto number : {range.start.value_or(0), range.stop.value_or(0), range.step}) {
      numbers.push_back(number);
    }
  }
  expression.numbers = integers(numbers);
  return expression;
}

// Both primitives take the tensor first and the numbers second.
ResolvedSlice selection(Inputs in, Attributes attributes) {
  const Array* numbers = in[1].has_value() ? &body(in[1]) : nullptr;
  return resolve_slice(body(in[0]), attributes.as<SliceAttributes>(), numbers);
}

void infer_update(Inputs in, Attributes attributes, Specs& out) {
  require_same_type(in[0], in[2]);
  const Shape part = selection(in, attributes).shape;
  if (!broadcast_shapes(in[2].shape(), part).compatible_with(part)) {
    fail("{} does not broadcast to the slice, of shape {}", describe(in[2]), part);
  }
  out.push_back({in[0].dtype(), in[0].shape()});
}

void slice_gradient(Backward& b) {
  Tensor& total = b.results[0];
  Tensor part = b.grad();
  if (total.defined()) {
    part = part + apply(slice_op, {total, b.in(1)}, b.attributes);
  } else {
    total = filled_like(b.in(), 0);
  }
  total = apply(slice_update_op, {{total, true}, b.in(1), part}, b.attributes);
}

}  // namespace

REEL_PRIMITIVE(slice_op){
    .name = "StridedSlice",
    .function = "indexing",
    .infer = [](Inputs in, Attributes attributes,
                Specs& out) { out.push_back({in[0].dtype(), selection(in, attributes).shape}); },
    .gradient = slice_gradient,
    .keeps = Keeps::shapes,
    .accumulates = true,
    .view = [](Inputs in, Attributes attributes, const Shape&) -> std::optional<Placement> {
      return selection(in, attributes).placement;
    },
};

REEL_PRIMITIVE(slice_update_op){
    .name = "TensorStridedSliceUpdate",
    .function = "with_slice",
    .opcode = Opcode::slice_update,
    .infer = infer_update,
    .gradient =
        [](Backward& b) {
          b.give(0, [&] {
            return apply(slice_update_op, {b.grad(), b.in(1), tensor(0, b.in().dtype())},
                         b.attributes);
          });
          b.give(2, [&] {
            return sum_like(apply(slice_op, {b.grad(), b.in(1)}, b.attributes), b.in(2));
          });
        },
    .keeps = Keeps::shapes,
    .overwrites = Overwrites::matching_input,
};

Tensor apply_to_slice(const Primitive& update, const Tensor& x, std::span<const Index> indices,
                      const Tensor& value) {
  if (holds_tensors(indices)) fail("{}: takes no index tensors; use scatter", update.function);
  const auto [attributes, numbers] = encode(indices);
  return apply(update, {x, numbers, value}, attributes);
}

}  // namespace detail

using namespace detail;

Tensor Tensor::operator()(std::span<const Index> indices) const {
  if (holds_tensors(indices)) return select_by_tensors(*this, indices);
  const auto [attributes, numbers] = encode(indices);
  return apply(slice_op, {*this, numbers}, attributes);
}

Tensor with_slice(const Tensor& x, const std::vector<Index>& indices, Operand value) {
  const Input update = input_of(value, x, slice_update_op);
  if (holds_tensors(indices)) return update_by_tensors(x, indices, *update.tensor);
  return apply_to_slice(slice_update_op, x, indices, *update.tensor);
}

}  // namespace reel
