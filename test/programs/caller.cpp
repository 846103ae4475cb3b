// Prints results that a caller's compiler flags, or its way of linking, must not change. With
// --threads it prints the default thread count, and then how many threads it has after large ops.
#include <filesystem>
#include <iostream>

#include <reel/reel.hpp>

using namespace reel;

namespace {

void print_bits(const Tensor& x) {
  const Tensor dense = contiguous(cast(x, float32));
  for (const float value : dense.data<float>()) {
    std::cout << std::bit_cast<std::uint32_t>(value) << ' ';
  }
  std::cout << '\n';
}

// These are destroyed after main.
const Graph graph;
const Session session(graph);
thread_local const Tensor one = ones({});

}  // namespace

int main(int argc, char** /*argv*/) try {
  if (argc > 1) {
    const Tensor x = ones({8, 64, 64, 32});
    sum(exp(conv(x, ones({3, 3, 32, 32}))));
    matmul(ones({600, 600}), ones({600, 600}));
    std::cout << thread_count() << ' '
              << std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) << '\n';
    return 0;
  }
  const Tensor x =
      concat({linspace(-90, 90, 67), tensor({1e-39F, 1e10F}), log(tensor({0.F, -1.F}))});
  for (Tensor (*op)(Operand) : {exp, log, tanh, sin, erf, lgamma, relu, softplus}) {
    print_bits(op(x));
    print_bits(grad(op)(x));
  }
  print_bits(cast(x, float16));
  print_bits(cast(x, int32));
  print_bits((1 - one) + 1e-9);
  const Tensor a = random::normal({5, 5}, {.seed = 1});
  print_bits(trace(grad([](const Tensor& m) { return softmax(inv(m)) * svd(m).u; }))(a));
  const Scope recording = graph.as_default();
  print_bits(session.run(sum(constant(a))));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
