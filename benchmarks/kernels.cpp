// Workloads of one op or a few: overhead, memory traffic and arithmetic.
#include "workload.hpp"

namespace bench {
namespace {

using namespace reel;

struct InputSpec {
  Shape shape;
  double spread = 1;
  double centre = 0;
};

template <class Step>
Workload stateless(const std::string& name, Work work, std::vector<InputSpec> specs, Step step) {
  const auto inputs = [specs = std::move(specs)](DataSource& data) {
    Tensors made;
    for (const auto& [shape, spread, centre] : specs) {
      made.push_back(data.values(shape, spread, centre));
    }
    return made;
  };
  return {name, work.flop + work.bytes == 0 ? "overhead" : "kernels", work, inputs,
          [step](Mode mode) { return in_mode(mode, step); }};
}

Tensors chain_gradient(const Tensors& in) {
  Tape tape;
  for (const Tensor& input : in) {
    tape.watch(input);
  }
  Tensor y = in[0];
  for (int i = 0; i < 33; ++i) {
    y = tanh(y * in[1]) + in[2];
  }
  return tape.gradients(sum(y * in[1]), in);
}

Tensor gelu_from_primitives(const Tensors& in) {
  const Tensor& x = in[0];
  return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * (x * x * x))));
}

Tensors layer_norm_with_gradients(const Tensors& in) {
  Tape tape;
  const Tensors sources(in.begin(), in.begin() + 3);
  for (const Tensor& source : sources) {
    tape.watch(source);
  }
  const Tensor y = layer_norm(in[0], in[1], in[2], 1e-5);
  const Tensors gradients = tape.gradients(y, sources, {.upstream = in[3]});
  return {y, gradients[0], gradients[1], gradients[2]};
}

Tensors conv_with_gradients(const Tensors& in) {
  Tape tape;
  tape.watch(in[0]);
  tape.watch(in[1]);
  const Tensor y = conv(in[0], in[1], {.padding = Padding::same});
  const Tensors gradients = tape.gradients(y, {in[0], in[1]}, {.upstream = in[2]});
  return {y, gradients[0], gradients[1]};
}

}  // namespace

Workloads kernel_workloads() {
  const Shape large{1024, 1024};
  const double bytes = 4 << 20;
  const Shape images{16, 32, 32, 64};
  const auto add = [](const Tensors& in) { return in[0] + in[1]; };
  const auto product = [](const Tensors& in) { return matmul(in[0], in[1]); };
  return {
      stateless("add_tiny", {}, {{{8}}, {{8}}}, add),
      stateless("chain_grad", {}, {{{16}}, {{16}, 0.05, 1}, {{16}, 0.01}}, chain_gradient),
      stateless("add_broadcast", {.bytes = 2 * bytes}, {{large}, {{1024}}}, add),
      stateless("gelu_chain", {.bytes = 2 * bytes}, {{{1 << 20}, 3}}, gelu_from_primitives),
      stateless("sum_rows", {.bytes = bytes}, {{large}},
                [](const Tensors& in) { return sum(in[0], 1); }),
      stateless("sum_columns", {.bytes = bytes}, {{large}},
                [](const Tensors& in) { return sum(in[0], 0); }),
      stateless("softmax", {.bytes = 2 * bytes}, {{large, 4}},
                [](const Tensors& in) { return softmax(in[0]); }),
      stateless("layer_norm_grad", {.bytes = 4 * bytes},
                {{large}, {{1024}, 0.1, 1}, {{1024}, 0.1}, {large}}, layer_norm_with_gradients),
      stateless("transpose", {.bytes = 2 * bytes}, {{large}},
                [](const Tensors& in) { return contiguous(transpose(in[0])); }),
      stateless("matmul_64", {.flop = 0x1p19}, {{{64, 64}}, {{64, 64}}}, product),
      stateless("matmul_1024", {.flop = 0x1p31}, {{large}, {large}}, product),
      stateless("conv3x3_grad", {.flop = 3.62e9}, {{images}, {{3, 3, 64, 64}, 0.25}, {images}},
                conv_with_gradients),
  };
}

}  // namespace bench
