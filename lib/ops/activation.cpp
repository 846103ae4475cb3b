#include <reel/activation.hpp>

#include <numbers>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

void infer_softmax(Inputs in, Attributes none, Specs& out) {
  if (in[0].rank() == 0) {
    fail("needs at least one axis, got {}", describe(in[0]));
  }
  like_input<Accepts::floats>(in, none, out);
}

// gelu_tanh(x) is x sigmoid(u), for u = linear x + cubic x^3. Unlike (1 + tanh(u / 2)) / 2, that
// does not cancel for negative u.
constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = gelu_linear * 0.044715;

Tensor gelu_gate(const Tensor& x) { return sigmoid((square(x) * gelu_cubic + gelu_linear) * x); }

Tensors gelu_tanh_in_ops(Inputs in, Attributes /*attributes*/) {
  return {in_floats("gelu_tanh", in[0], [](const Tensor& x) { return gelu_gate(x) * x; })};
}

Tensors gelu_tanh_grad_in_ops(Inputs in, Attributes /*attributes*/) {
  return {in[1] * in_floats("gelu_tanh", in[0], [](const Tensor& x) {
            const Tensor gate = gelu_gate(x);
            return gate * (1 - gate) * x * (square(x) * (3 * gelu_cubic) + gelu_linear) + gate;
          })};
}

// The standard normal distribution's mass below x.
Tensor normal_below(const Tensor& x) { return erfc(x * (-1 / std::numbers::sqrt2)) * 0.5; }

Tensors gelu_in_ops(Inputs in, Attributes /*attributes*/) {
  return {in_floats("gelu", in[0], [](const Tensor& x) { return normal_below(x) * x; })};
}

Tensors gelu_grad_in_ops(Inputs in, Attributes /*attributes*/) {
  constexpr double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return {in[1] * in_floats("gelu", in[0], [](const Tensor& x) {
            return normal_below(x) + exp(square(x) * -0.5) * peak * x;
          })};
}

// The gradient of an activation as one op: (x, dy) -> dx.
constexpr Primitive fused_slope(Opcode opcode, std::string_view name, std::string_view function,
                                Tensors (*in_ops)(Inputs, Attributes)) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer = broadcasting<Accepts::floats>,
          .keeps = Keeps::inputs,
          .overwrites = Overwrites::any_input,
          .decompose = in_ops,
          .is_elementwise = true};
}

template <const Primitive& slope>
constexpr Primitive fused_activation(Opcode opcode, std::string_view name,
                                     std::string_view function,
                                     Tensors (*in_ops)(Inputs, Attributes)) {
  return {
      .name = name,
      .function = function,
      .opcode = opcode,
      .infer = like_input<Accepts::floats>,
      .gradient =
          [](Backward& b) { b.results[0] = apply_binary(slope, b.in(), std::move(b.upstream[0])); },
      .keeps = Keeps::inputs,
      .overwrites = Overwrites::any_input,
      .decompose = in_ops,
      .is_elementwise = true};
}

}  // namespace

// (y, dy) -> dx
REEL_PRIMITIVE(softmax_grad_op){
    .name = "SoftmaxGrad",
    .function = "softmax",
    .opcode = Opcode::softmax_grad,
    .infer =
        [](Inputs in, Attributes none, Specs& out) {
          require_shape(in[1], in[0].shape(), "the gradient");
          infer_softmax(in, none, out);
        },
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
    .decompose = [](Inputs in, Attributes) -> Tensors {
      return {(in[1] - sum(in[1] * in[0], -1, true)) * in[0]};
    },
};

Tensor through_softmax(const Tensor& probabilities, const Tensor& gradient) {
  return apply(softmax_grad_op, {probabilities, gradient});
}

// (dy, y) -> dy where y > 0, else 0
REEL_PRIMITIVE(relu_grad_op) =
    binary<Accepts::floats>(Opcode::relu_grad, "ReluGrad", "relu", Keeps::inputs, [](Backward& b) {
      b.give(0, [&] { return apply_binary(relu_grad_op, b.grad(), b.in(1)); });
      b.give(1, [&] { return filled_like(b.in(1), 0); });
    });

REEL_PRIMITIVE(relu_op) =
    unary<Accepts::numbers>(Opcode::relu, "Relu", "relu", Keeps::outputs, [](Backward& b) {
      b.results[0] = apply_binary(relu_grad_op, std::move(b.upstream[0]), b.out());
    });

// (y, dy) -> dy y (1 - y)
REEL_PRIMITIVE(sigmoid_grad_op) = binary<Accepts::floats>(
    Opcode::sigmoid_grad, "SigmoidGrad", "sigmoid", Keeps::inputs, [](Backward& b) {
      b.give(0, [&] { return b.grad() * b.in(1) * (1 - b.in(0) * 2); });
      b.give(1, [&] { return apply_binary(sigmoid_grad_op, b.in(0), b.grad()); });
    });

REEL_PRIMITIVE(sigmoid_op) =
    unary<Accepts::floats>(Opcode::sigmoid, "Sigmoid", "sigmoid", Keeps::outputs, [](Backward& b) {
      b.results[0] = apply_binary(sigmoid_grad_op, b.out(), std::move(b.upstream[0]));
    });

REEL_PRIMITIVE(softplus_op) = unary<Accepts::floats>(Opcode::softplus, "Softplus", "softplus",
                                                     Keeps::inputs, [](Backward& b) {
                                                       b.results[0] = b.grad() * sigmoid(b.in());
                                                     });

REEL_PRIMITIVE(gelu_grad_op) = fused_slope(Opcode::gelu_grad, "GeluGrad", "gelu", gelu_grad_in_ops);
REEL_PRIMITIVE(gelu_op) = fused_activation<gelu_grad_op>(Opcode::gelu, "Gelu", "gelu", gelu_in_ops);

REEL_PRIMITIVE(gelu_tanh_grad_op) = fused_slope(Opcode::gelu_tanh_grad, "GeluTanhGrad", "gelu_tanh",
                                                gelu_tanh_grad_in_ops);
REEL_PRIMITIVE(gelu_tanh_op) = fused_activation<gelu_tanh_grad_op>(Opcode::gelu_tanh, "GeluTanh",
                                                                   "gelu_tanh", gelu_tanh_in_ops);

REEL_PRIMITIVE(softmax_op){
    .name = "Softmax",
    .function = "softmax",
    .opcode = Opcode::softmax,
    .infer = infer_softmax,
    .gradient = [](Backward& b) { b.results[0] = through_softmax(b.out(), b.grad()); },
    .keeps = Keeps::outputs,
    .precision = Precision::widen,
};

REEL_PRIMITIVE(log_softmax_op){
    .name = "LogSoftmax",
    .function = "log_softmax",
    .opcode = Opcode::log_softmax,
    .infer = infer_softmax,
    .gradient =
        [](Backward& b) { b.results[0] = b.grad() - exp(b.out()) * sum(b.grad(), -1, true); },
    .keeps = Keeps::outputs,
    .precision = Precision::widen,
};

}  // namespace detail

using namespace detail;

Tensor relu(Operand x) { return apply_unary(relu_op, x); }
Tensor sigmoid(Operand x) { return apply_unary(sigmoid_op, x); }
Tensor softmax(const Tensor& x) { return apply(softmax_op, {x}); }
Tensor log_softmax(const Tensor& x) { return apply(log_softmax_op, {x}); }

Tensor softplus(Operand x) { return apply_unary(softplus_op, x); }

Tensor relu6(const Tensor& x) {
  return composed("relu6", [&] {
    const Tensor positive = relu(x);
    return where(positive >= 6, 6, positive);
  });
}

Tensor leaky_relu(const Tensor& x, double slope) {
  return in_floats("leaky_relu", x, [&](const Tensor& t) { return where(t > 0, t, t * slope); });
}

// The inner minimum keeps an overflow out of the gradient of the branch that is not chosen.
Tensor elu(const Tensor& x) {
  return in_floats("elu", x, [](const Tensor& t) { return where(t > 0, t, expm1(minimum(t, 0))); });
}

Tensor selu(const Tensor& x) {
  constexpr double scale = 1.0507009873554805;
  constexpr double alpha = 1.6732632423543772;
  return in_floats("selu", x, [](const Tensor& t) {
    return where(t > 0, t, expm1(minimum(t, 0)) * alpha) * scale;
  });
}

Tensor gelu(const Tensor& x) { return apply_unary(gelu_op, x); }
Tensor gelu_tanh(const Tensor& x) { return apply_unary(gelu_tanh_op, x); }

Tensor silu(const Tensor& x) {
  return in_floats("silu", x, [](const Tensor& t) { return sigmoid(t) * t; });
}

Tensor softsign(const Tensor& x) {
  return in_floats("softsign", x, [](const Tensor& t) { return t / (abs(t) + 1); });
}

Tensor log_sigmoid(const Tensor& x) {
  return in_floats("log_sigmoid", x, [](const Tensor& t) { return -softplus(-t); });
}

}  // namespace reel
