// Checks that shape rules share.
#pragma once

#include <optional>
#include <string_view>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/op_attributes.hpp"

namespace reel::detail {

// The element types that an op accepts.
enum class Accepts : std::uint8_t { anything, numbers_or_bools, numbers, floats, integers, bits };

void require(const Tensor& x, Accepts accepted);

// Two tensors never promote, but in a PrecisionScope.
void require_same_type(const Tensor& a, const Tensor& b);

// `what` names the argument in the error.
void require_shape(const Tensor& x, const Shape& shape, std::string_view what);

// Every extent that either shape knows. The two must be compatible.
Shape merged(const Shape& a, const Shape& b);

// The most that is true of both shapes.
Shape common_shape(const Shape& a, const Shape& b);

// The first `count` extents; a negative count drops that many from the end.
Shape leading(const Shape& shape, int count);

// The shape of a row, and that of `count` rows.
Shape without_first(const Shape& shape);
Shape with_first(std::int64_t count, const Shape& row);

// Whether the shape can be read as numbers.
inline bool has_fixed_shape(const Tensor& x) { return body(x).size != unknown; }

// Whether those numbers may be recorded, because every run will have them.
inline bool has_lasting_shape(const Tensor& x) {
  return has_fixed_shape(x) && (!body(x).may_resize || body(x).rank() == 0);
}

// The values of an argument that lists sizes or axes, if they are known yet.
std::optional<Dims> known_integers(const Tensor& list);

// As much as is known of the shape that `sizes` holds. Negative extents are refused.
Shape shape_from(const Tensor& sizes);

// The same, leaving negative extents for the caller to interpret.
Shape unchecked_shape_from(const Tensor& sizes);

// A shape that a caller gave, with -1 as a number and not as "?".
std::string as_written(const Shape& shape);

// The rule of an op whose one output is like its first input.
template <Accepts accepted>
void like_input(Inputs in, Attributes /*attributes*/, Specs& out) {
  require(in[0], accepted);
  out.emplace_back(Spec{body(in[0]).dtype, body(in[0]).shape});
}

// The view and the gradient of an op that gives its first input back.
inline std::optional<Placement> same_view(Inputs in, Attributes /*attributes*/,
                                          const Shape& /*output*/) {
  return Placement{body(in[0]).strides};
}

inline void pass_gradient(Backward& b) { b.results[0] = b.grad(); }

// An elementwise primitive of one input.
template <Accepts accepted>
constexpr Primitive unary(Opcode opcode, std::string_view name, std::string_view function,
                          Keeps keeps, void (*gradient)(Backward&),
                          Precision precision = Precision::unify) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer = like_input<accepted>,
          .gradient = gradient,
          .keeps = keeps,
          .overwrites = Overwrites::any_input,
          .is_elementwise = true,
          .precision = precision};
}

// The rule of an elementwise op on two tensors of one type.
template <Accepts accepted>
void broadcasting(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Body& a = body(in[0]);
  const Body& b = body(in[1]);
  if (a.dtype != b.dtype) require_same_type(in[0], in[1]);
  require(in[0], accepted);
  Spec& spec = out.emplace_back();
  spec.dtype = a.dtype;
  if (a.shape == b.shape) {
    spec.shape = a.shape;
  } else {
    spec.shape = broadcast_shapes(a.shape, b.shape);
  }
}

// An elementwise primitive of two inputs.
template <Accepts accepted>
constexpr Primitive binary(Opcode opcode, std::string_view name, std::string_view function,
                           Keeps keeps = Keeps::shapes, void (*gradient)(Backward&) = nullptr,
                           Precision precision = Precision::unify) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer = broadcasting<accepted>,
          .gradient = gradient,
          .keeps = keeps,
          .overwrites = Overwrites::any_input,
          .is_elementwise = true,
          .precision = precision};
}

}  // namespace reel::detail
