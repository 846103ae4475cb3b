#include <reel/logic.hpp>

#include <cmath>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

template <Accepts accepted>
constexpr Primitive comparison(Opcode opcode, std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer =
              [](Inputs in, Attributes none, Specs& out) {
                broadcasting<accepted>(in, none, out);
                out[0].dtype = boolean;
              },
          .is_elementwise = true};
}

}  // namespace

REEL_PRIMITIVE(equal_op) = comparison<Accepts::numbers_or_bools>(Opcode::equal, "Equal", "equal");
REEL_PRIMITIVE(not_equal_op) = comparison<Accepts::numbers_or_bools>(Opcode::not_equal, "NotEqual",
                                                                     "not_equal");
REEL_PRIMITIVE(less_op) = comparison<Accepts::numbers>(Opcode::less, "Less", "less");
REEL_PRIMITIVE(less_equal_op) = comparison<Accepts::numbers>(Opcode::less_equal, "LessEqual",
                                                             "less_equal");
REEL_PRIMITIVE(greater_op) = comparison<Accepts::numbers>(Opcode::greater, "Greater", "greater");
REEL_PRIMITIVE(greater_equal_op) = comparison<Accepts::numbers>(Opcode::greater_equal,
                                                                "GreaterEqual", "greater_equal");

REEL_PRIMITIVE(select_op){
    .name = "SelectV2",
    .function = "where",
    .opcode = Opcode::select,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          if (in[0].dtype() != boolean) fail("the condition must be bool, got {}", describe(in[0]));
          require_same_type(in[1], in[2]);
          const Shape choices = broadcast_shapes(in[1].shape(), in[2].shape());
          out.push_back({in[1].dtype(), broadcast_shapes(in[0].shape(), choices)});
        },
    .gradient =
        [](Backward& b) {
          b.give(1, [&] { return sum_like(where(b.in(0), b.grad(), 0), b.in(1)); });
          b.give(2, [&] { return sum_like(where(b.in(0), 0, b.grad()), b.in(2)); });
        },
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
    .is_elementwise = true,
};

}  // namespace detail

using namespace detail;

Tensor equal(Operand a, Operand b) { return apply_binary(equal_op, a, b); }
Tensor not_equal(Operand a, Operand b) { return apply_binary(not_equal_op, a, b); }
Tensor less(Operand a, Operand b) { return apply_binary(less_op, a, b); }
Tensor greater(Operand a, Operand b) { return apply_binary(greater_op, a, b); }

Tensor less_equal(Operand a, Operand b) { return apply_binary(less_equal_op, a, b); }

Tensor greater_equal(Operand a, Operand b) { return apply_binary(greater_equal_op, a, b); }

Tensor where(const Tensor& condition, Operand a, Operand b) {
  return apply(select_op, {condition, input_of(a, b, select_op), input_of(b, a, select_op)});
}

namespace {

// These only compare, so a NanCheck sees no NaN passed on.
template <class Test>
Tensor classified(std::string_view function, const Tensor& x, const Test& test) {
  return composed(function, [&] {
    require(x, Accepts::floats);
    return test();
  });
}

}  // namespace

Tensor isnan(const Tensor& x) {
  return classified("isnan", x, [&] { return not_equal(x, x); });
}

Tensor isinf(const Tensor& x) {
  return classified("isinf", x, [&] { return (x == INFINITY) | (x == -INFINITY); });
}

Tensor isfinite(const Tensor& x) {
  return classified("isfinite", x, [&] { return (x < INFINITY) & (x > -INFINITY); });
}

}  // namespace reel
