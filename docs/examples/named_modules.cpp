// A module that its driver knows only by names: forward, backward, and summing gradients.
#include "expect.hpp"

using namespace reel;

namespace {

Graph make_module() {
  const Graph graph;
  const Scope recording = graph.as_default();
  const VariableScope scope("net");
  const Tensor x = placeholder(float32, {unknown, 2}, "x");
  const Tensor upstream = placeholder(float32, {unknown, 1}, "upstream");
  const Tensor y = nn::dense(x, 1, {.kernel_initializer = init::constant(tensor({1, 2}))});
  identity(gradients(y, {x}, {.upstream = upstream})[0], "input_gradient");

  std::vector<Operation> additions;
  for (const Variable& weight : trainable_variables()) {
    const Variable total(zeros(weight.shape()), {.name = "total", .trainable = false});
    add_to_collection("totals", total);
    additions.emplace_back(total.assign_add(gradients(y, {weight}, {.upstream = upstream})[0]));
  }
  group(additions, "accumulate");
  variables_initializer(get_collection<Variable>("totals"), "zero");
  return graph;
}

void example() {
  const InteractiveSession session(make_module());
  session.initialize_remaining();
  const auto backward = [&](const Tensor& x, float upstream) {
    return session.run({"net/input_gradient:0", "net/accumulate"},
                       {{"net/x:0", x}, {"net/upstream:0", full({1, 1}, upstream)}})[0];
  };
  const auto totals = [&] {
    const std::vector<Tensor> each = session.run(get_collection<Variable>("totals"));
    return concat({squeeze(each[0]), each[1]});
  };
  expect(close_to(backward(tensor({{1, 2}}), 1), tensor({1.F, 2.F})), "the input's gradient");
  backward(tensor({{3, 4}}), 10);
  expect(close_to(totals(), tensor({31.F, 42.F, 11.F})), "the gradients add up");
  session.run("net/zero");
  expect(close_to(totals(), 0), "zeroing clears them");
  expect(close_to(session.run("net/dense/kernel:0"), tensor({{1.F}, {2.F}})), "and nothing else");
}

}  // namespace

int main() { return status_of(example); }
