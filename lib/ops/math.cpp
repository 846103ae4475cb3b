#include <reel/math.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {

REEL_PRIMITIVE(add_op) =
    binary<Accepts::numbers>(Opcode::add, "AddV2", "add", Keeps::shapes, [](Backward& b) {
      b.give(0, [&] { return sum_like(b.grad(), b.in(0)); });
      b.give(1, [&] { return sum_like(b.grad(), b.in(1)); });
    });

REEL_PRIMITIVE(subtract_op) =
    binary<Accepts::numbers>(Opcode::subtract, "Sub", "subtract", Keeps::shapes, [](Backward& b) {
      b.give(0, [&] { return sum_like(b.grad(), b.in(0)); });
      b.give(1, [&] { return -sum_like(b.grad(), b.in(1)); });
    });

REEL_PRIMITIVE(multiply_op) =
    binary<Accepts::numbers>(Opcode::multiply, "Mul", "multiply", Keeps::factors, [](Backward& b) {
      b.give(0, [&] { return sum_like(b.grad() * b.in(1), b.in(0)); });
      b.give(1, [&] { return sum_like(b.grad() * b.in(0), b.in(1)); });
    });

REEL_PRIMITIVE(divide_op) =
    binary<Accepts::floats>(Opcode::divide, "RealDiv", "divide", Keeps::quotient, [](Backward& b) {
      const Tensor share = b.grad() / b.in(1);
      b.give(0, [&] { return sum_like(share, b.in(0)); });
      b.give(1, [&] { return -sum_like(share * b.out(), b.in(1)); });
    });

namespace {

void route_gradient(Backward& b, const Tensor& to_first) {
  b.give(0, [&] { return sum_like(where(to_first, b.grad(), 0), b.in(0)); });
  b.give(1, [&] { return sum_like(where(to_first, 0, b.grad()), b.in(1)); });
}

}  // namespace

REEL_PRIMITIVE(maximum_op) = binary<Accepts::numbers>(Opcode::maximum, "Maximum", "maximum",
                                                      Keeps::inputs, [](Backward& b) {
                                                        route_gradient(b, b.in(0) >= b.in(1));
                                                      });

REEL_PRIMITIVE(minimum_op) = binary<Accepts::numbers>(Opcode::minimum, "Minimum", "minimum",
                                                      Keeps::inputs, [](Backward& b) {
                                                        route_gradient(b, b.in(0) <= b.in(1));
                                                      });

REEL_PRIMITIVE(negative_op) = unary<Accepts::numbers>(Opcode::negative, "Neg", "negative",
                                                      Keeps::shapes, [](Backward& b) {
                                                        b.results[0] = -b.grad();
                                                      });

REEL_PRIMITIVE(abs_op) = unary<Accepts::numbers>(Opcode::abs, "Abs", "abs", Keeps::inputs,
                                                 [](Backward& b) {
                                                   b.results[0] = b.grad() * sign(b.in());
                                                 });

REEL_PRIMITIVE(sign_op) = unary<Accepts::numbers>(Opcode::sign, "Sign", "sign", Keeps::shapes,
                                                  [](Backward& b) {
                                                    b.results[0] = filled_like(b.in(), 0);
                                                  });

REEL_PRIMITIVE(square_op) = unary<Accepts::numbers>(Opcode::square, "Square", "square",
                                                    Keeps::inputs, [](Backward& b) {
                                                      b.results[0] = b.grad() * (b.in() * 2);
                                                    });

// (y, dy) -> dy / 2y, but 0 where dy is.
REEL_PRIMITIVE(sqrt_grad_op) = binary<Accepts::floats>(Opcode::sqrt_grad, "SqrtGrad", "sqrt",
                                                       Keeps::everything, [](Backward& b) {
                                                         const Tensor share = b.grad() / b.in(0);
                                                         b.give(0,
                                                                [&] { return -(share * b.out()); });
                                                         b.give(1, [&] { return share * 0.5; });
                                                       });

REEL_PRIMITIVE(sqrt_op) =
    unary<Accepts::floats>(Opcode::sqrt, "Sqrt", "sqrt", Keeps::outputs, [](Backward& b) {
      b.results[0] = apply_binary(sqrt_grad_op, b.out(), std::move(b.upstream[0]));
    });

REEL_PRIMITIVE(rsqrt_op) = unary<Accepts::floats>(Opcode::rsqrt, "Rsqrt", "rsqrt", Keeps::outputs,
                                                  [](Backward& b) {
                                                    b.results[0] = b.grad() * (square(b.out()) *
                                                                               b.out() * -0.5);
                                                  });

REEL_PRIMITIVE(exp_op) = unary<Accepts::floats>(
    Opcode::exp, "Exp", "exp", Keeps::outputs,
    [](Backward& b) { b.results[0] = b.grad() * b.out(); }, Precision::widen);

REEL_PRIMITIVE(log_op) = unary<Accepts::floats>(
    Opcode::log, "Log", "log", Keeps::inputs, [](Backward& b) { b.results[0] = b.grad() / b.in(); },
    Precision::widen);

// (y, dy) -> dy (1 - y y)
REEL_PRIMITIVE(tanh_grad_op) =
    binary<Accepts::floats>(Opcode::tanh_grad, "TanhGrad", "tanh", Keeps::inputs, [](Backward& b) {
      b.give(0, [&] { return b.grad() * b.in(1) * b.in(0) * -2; });
      b.give(1, [&] { return apply_binary(tanh_grad_op, b.in(0), b.grad()); });
    });

REEL_PRIMITIVE(tanh_op) =
    unary<Accepts::floats>(Opcode::tanh, "Tanh", "tanh", Keeps::outputs, [](Backward& b) {
      b.results[0] = apply_binary(tanh_grad_op, b.out(), std::move(b.upstream[0]));
    });

REEL_PRIMITIVE(cast_op){
    .name = "Cast",
    .function = "cast",
    .opcode = Opcode::cast,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require(in[0], Accepts::numbers_or_bools);
          out.push_back({attributes.as<TypeAttributes>().dtype, in[0].shape()});
          if (is_opaque(out[0].dtype)) fail_opaque(out[0].dtype);
        },
    .gradient = [](Backward& b) { b.results[0] = cast(b.grad(), b.in().dtype()); },
    .keeps = Keeps::shapes,
    .is_elementwise = true,
    .is_cached = true,
};

}  // namespace detail

using namespace detail;

Tensor add(Operand a, Operand b) { return apply_binary(add_op, a, b); }
Tensor subtract(Operand a, Operand b) { return apply_binary(subtract_op, a, b); }
Tensor multiply(Operand a, Operand b) { return apply_binary(multiply_op, a, b); }
Tensor maximum(Operand a, Operand b) { return apply_binary(maximum_op, a, b); }
Tensor minimum(Operand a, Operand b) { return apply_binary(minimum_op, a, b); }

Tensor divide(Operand a, Operand b) {
  const Tensor& top = *input_of(a, b, divide_op).tensor;
  const Tensor& bottom = *input_of(b, a, divide_op).tensor;
  if (!is_integer(top.dtype()) || top.dtype() != bottom.dtype()) {
    return apply_binary(divide_op, a, b);
  }
  const DType exact = item_size(top.dtype()) <= 2 ? float32 : float64;
  return apply_binary(divide_op, cast(top, exact), cast(bottom, exact));
}

Tensor negative(Operand x) { return apply_unary(negative_op, x); }
Tensor abs(Operand x) { return apply_unary(abs_op, x); }
Tensor sign(Operand x) { return apply_unary(sign_op, x); }
Tensor square(Operand x) { return apply_unary(square_op, x); }
Tensor sqrt(Operand x) { return apply_unary(sqrt_op, x); }
Tensor rsqrt(Operand x) { return apply_unary(rsqrt_op, x); }
Tensor exp(Operand x) { return apply_unary(exp_op, x); }
Tensor log(Operand x) { return apply_unary(log_op, x); }
Tensor tanh(Operand x) { return apply_unary(tanh_op, x); }

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : apply(cast_op, {x}, TypeAttributes{dtype});
}

}  // namespace reel
