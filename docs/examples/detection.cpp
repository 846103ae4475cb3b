// Picks boxes from a detector's grid, and then trains through patches that a gradient chose.
#include "expect.hpp"

using namespace reel;

namespace {

void detect() {
  const InteractiveSession session;
  placeholder(float32, {2, 3, 5}, "grid");

  // Each cell has a box and a score.
  const Tensor grid = session.graph().tensor("grid:0");
  const Tensor cells = reshape(grid, {-1, grid.shape()[-1]});
  const Tensor confident = cells(ellipsis, 4) > 0.2;
  const Tensor boxes = identity(cells(confident)(ellipsis, Slice{0, 4}), "boxes");
  const Tensor scores = identity(cells(confident)(ellipsis, 4), "scores");
  const Tensor kept = gather(boxes, image::non_max_suppression(boxes, scores, 10));

  const Tensor left = tensor({0., 0.1, -0.1, 10., 10.1, 100.});
  const Tensor found =
      stack({zeros({6}), left, ones({6}), left + 1, tensor({.9, .75, .6, .95, .5, .3})}, 1);
  expect(close_to(session.run(kept, {{grid, reshape(found, {2, 3, 5})}})(ellipsis, 1),
                  tensor({10.F, 0.F, 100.F})),
         "three boxes are left");
}

void attend() {
  const InteractiveSession session;
  const Variable w(tensor(2.F));
  const auto top_layers = make_template("top", [](const Tensor& features) {
    return sum(square(features * get_variable("gain", {}, {.initializer = init::ones()})));
  });
  const Tensor features = w * tensor({1.F, 3.F});
  const Tensor saliency = gradients(top_layers(features), {features})[0];
  const TopK best = top_k(saliency, 1);
  const Tensor loss = top_layers(concat({features, gather(features, best.indices)}));
  const Operation train = optim::SGD({0.001}).minimize(loss);
  session.initialize_remaining();

  expect(close_to(session.run(saliency), tensor({4.F, 12.F})), "the saliency is the gradient");
  expect(close_to(session.run(gradients(best.values, {w})[0]), 6), "it has a gradient of its own");
  expect(trainable_variables().size() == 2, "the top layers are reused");
  session.run(train);
  expect(close_to(session.run(w), 2 - 0.001 * 76), "the chosen patch counts in training");
}

void example() {
  detect();
  attend();
}

}  // namespace

int main() { return status_of(example); }
