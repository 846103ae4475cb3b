// Network slimming: walks a graph for the cost of the channels whose gamma is large, and trains
// with a penalty that lowers it.
#include "expect.hpp"

using namespace reel;

namespace {

constexpr double threshold = 0.45;

Tensor network(const Tensor& images, const slim::Normalizer& normalizer) {
  const OptionScope<slim::ConvOptions> defaults({.normalizer = normalizer});
  const Tensor both = concat(
      {slim::conv2d(images, 2, 3, {.name = "a"}), slim::conv2d(images, 3, 1, {.name = "b"})}, 3);
  return slim::conv2d(both, 2, 1, {.strides = 2, .name = "c"});
}

Tensor gamma_after(const Operation& convolution) {
  const std::string weights = Operation(convolution.inputs()[1]).variable().name();
  return abs(trainable_variables(weights.substr(0, weights.rfind('/')) + "/BatchNorm")[0]);
}

struct Channels {
  Tensor alive;
  Tensor gammas;  // their sum
};

Channels channels_after(const Operation& convolution) {
  const Tensor gamma = gamma_after(convolution);
  return {sum(cast(gamma > threshold, float32)), sum(gamma)};
}

// They pass through everything but a convolution, and add up at a concat.
Channels channels_of(const Tensor& x) {
  const Operation source(x);
  if (source.type() == "Placeholder") return {tensor(x.shape()[3], float32), tensor(0.F)};
  if (source.type().starts_with("Conv")) return channels_after(source);
  if (!source.type().starts_with("Concat")) return channels_of(source.inputs()[0]);
  Channels all{tensor(0.F), tensor(0.F)};
  for (const Tensor& part : source.inputs()) {
    const Channels own = channels_of(part);
    all = {all.alive + own.alive, all.gammas + own.gammas};
  }
  return all;
}

// For each convolution, as a row: its operations, weights and seconds, and the penalties for the
// first two. `scale` weighs the gammas in those.
Tensor costs(const Graph& graph, double scale = 1) {
  constexpr double peak_operations = 125000;
  constexpr double bandwidth = 900;
  std::vector<Tensor> rows;
  for (const Operation& node : graph.operations()) {
    if (node.type() != "Conv") continue;
    const auto area = [](const Tensor& x, int first) {
      return x.shape()[first] * x.shape()[first + 1];
    };
    const std::int64_t window = area(node.inputs()[1], 0);
    const std::int64_t pixels = area(node.outputs()[0], 1);
    const Channels in = channels_of(node.inputs()[0]);
    const Channels out = channels_after(node);
    const Tensor weights = window * in.alive * out.alive;
    const Tensor penalty = scale * window * (in.alive * out.gammas + out.alive * in.gammas);
    const Tensor bytes = 4 * (area(node.inputs()[0], 1) * in.alive + weights + pixels * out.alive);
    const Tensor seconds = maximum(2 * pixels * weights / peak_operations, bytes / bandwidth);
    rows.push_back(stack({2 * pixels * weights, weights, seconds, 2 * pixels * penalty, penalty}));
  }
  return stack(rows);
}

std::string variable_names(const slim::Normalizer& normalizer) {
  const Scope recording = Graph().as_default();
  network(placeholder(float32, {1, 4, 4, 3}), normalizer);
  return nn::summarize(global_variables());
}

slim::Normalizer batch_norm_for(bool training) {
  return
      [=](const Tensor& x) { return slim::batch_norm(x, {.training = training, .scale = true}); };
}

void example() {
  const InteractiveSession session;
  network(placeholder(float32, {1, 4, 4, 3}), batch_norm_for(true));
  const Tensor table = costs(session.graph());
  const Operation train = optim::SGD({1e-4}).minimize(table(ellipsis, 3));
  session.initialize_remaining();
  session.assign(trainable_variables("a/BatchNorm/gamma")[0], tensor({1., 0.2}));
  session.assign(trainable_variables("b/BatchNorm/gamma")[0], tensor({-0.5, 0.1, 0.8}));

  const Tensor before = session.run(table);
  print(before);
  expect(close_to(before,
                  tensor({{864., 27., 0.404444, 1036.8, 32.4},
                          {192., 6., 0.382222, 134.4, 4.2},
                          {48., 6., 0.275556, 89.6, 11.2}}),
                  1e-3),
         "the costs");
  expect(
      close_to(session.run(costs(session.graph(), 0.5)), before * tensor({1., 1., 1., 0.5, 0.5})),
      "a scale changes only the penalties");
  for (int i = 0; i < 10; ++i) session.run(train);
  expect(all(sum(session.run(table), 0) < sum(before, 0)).item<bool>(), "training lowers them all");

  expect(variable_names(batch_norm_for(true)) == variable_names(batch_norm_for(false)),
         "inference has the same names");
  expect(variable_names([](const Tensor& x) {
           return nn::group_norm(x, {.groups = 1});
         }).find("BatchNorm") == std::string::npos,
         "the normalizer can be swapped");
}

}  // namespace

int main() { return status_of(example); }
