#include <reel/activation.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

void infer_softmax(Inputs in, Attributes none, Specs& out) {
  if (in[0].rank() == 0) fail("needs at least one axis, got {}", describe(in[0]));
  like_input<Accepts::floats>(in, none, out);
}

}  // namespace

Tensor through_softmax(const Tensor& probabilities, const Tensor& gradient) {
  return (gradient - sum(gradient * probabilities, -1, true)) * probabilities;
}

// (dy, y) -> dy where y > 0, else 0
REEL_PRIMITIVE(relu_grad_op){
    .name = "ReluGrad",
    .function = "relu",
    .infer = broadcasting<Accepts::floats>,
    .gradient =
        [](Backward& b) {
          b.give(0, [&] { return apply_binary(relu_grad_op, b.grad(), b.in(1)); });
          b.give(1, [&] { return filled_like(b.in(1), 0); });
        },
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
};

REEL_PRIMITIVE(relu_op) = unary<Accepts::numbers>("Relu", "relu", Keeps::outputs, [](Backward& b) {
  b.results[0] = apply_binary(relu_grad_op, std::move(b.upstream[0]), b.out());
});

// (y, dy) -> dy y (1 - y)
REEL_PRIMITIVE(sigmoid_grad_op){
    .name = "SigmoidGrad",
    .function = "sigmoid",
    .infer = broadcasting<Accepts::floats>,
    .gradient =
        [](Backward& b) {
          b.give(0, [&] { return b.grad() * b.in(1) * (1 - b.in(0) * 2); });
          b.give(1, [&] { return apply_binary(sigmoid_grad_op, b.in(0), b.grad()); });
        },
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
};

REEL_PRIMITIVE(sigmoid_op) =
    unary<Accepts::floats>("Sigmoid", "sigmoid", Keeps::outputs, [](Backward& b) {
      b.results[0] = apply_binary(sigmoid_grad_op, b.out(), std::move(b.upstream[0]));
    });

REEL_PRIMITIVE(softmax_op){
    .name = "Softmax",
    .function = "softmax",
    .infer = infer_softmax,
    .gradient = [](Backward& b) { b.results[0] = through_softmax(b.out(), b.grad()); },
    .keeps = Keeps::outputs,
};

REEL_PRIMITIVE(log_softmax_op){
    .name = "LogSoftmax",
    .function = "log_softmax",
    .infer = infer_softmax,
    .gradient =
        [](Backward& b) { b.results[0] = b.grad() - exp(b.out()) * sum(b.grad(), -1, true); },
    .keeps = Keeps::outputs,
};

}  // namespace detail

using namespace detail;

Tensor relu(Operand x) { return apply_unary(relu_op, x); }
Tensor sigmoid(Operand x) { return apply_unary(sigmoid_op, x); }
Tensor softmax(const Tensor& x) { return apply(softmax_op, {x}); }
Tensor log_softmax(const Tensor& x) { return apply(log_softmax_op, {x}); }

}  // namespace reel
