// Updates a Gaussian policy against its old copy, several steps to a run.
#include "expect.hpp"

using namespace reel;

namespace {

prob::DiagonalNormal policy(const std::string& name, const Tensor& states) {
  const VariableScope scope(name, {.reuse = Reuse::automatic});
  const Variable centre =
      get_variable("centre", {2}, {.initializer = init::zeros(), .trainable = false});
  return {nn::dense(states - centre, 1),
          exp(get_variable("log_scale", {1}, {.initializer = init::zeros()}))};
}

// These need only the default session.
Operation copy(const std::string& from, const std::string& to) {
  const std::vector<Variable> sources = global_variables(from);
  std::vector<Operation> copies;
  for (const Variable& target : global_variables(to)) {
    copies.emplace_back(target.assign(sources[copies.size()]));
  }
  return group(copies);
}

float divergence(const Feeds& feeds) { return eval("kl:0", feeds).item<float>(); }

void improve_policy() {
  const InteractiveSession session;
  random::seed(1);
  const Tensor states = placeholder(float32, {unknown, 2});
  const prob::DiagonalNormal old = policy("old", states);
  identity(mean(old.kl_divergence(policy("new", states))), "kl");
  identity(mean(policy("new", states).entropy()), "entropy");
  const Operation set_statistics = group({global_variables("new")[0].assign(mean(states, 0))});
  const Operation synchronize = copy("new", "old");

  const Tensor actions = stop_gradient(old.sample());
  const Tensor advantages = -square(actions(ellipsis, 0) - 1);
  optim::Adam adam({.learning_rate = 0.05});
  const auto update = [&](const Tensor& i, const Tensor&, const Tensor&) {
    const Tensor ratio = exp(policy("new", states).log_prob(actions) - old.log_prob(actions));
    const Tensor loss = -mean(minimum(ratio * advantages, clip(ratio, 0.8, 1.2) * advantages));
    adam.minimize(loss, {.variables = trainable_variables("new")});
    return std::tuple(
        i + 1, loss,
        summary::merge({summary::scalar("loss", loss), summary::histogram("ratio", ratio)}));
  };
  const auto updates =
      while_loop([](const Tensor& i, const Tensor&, const Tensor&) { return i < 5; }, update,
                 std::tuple(tensor(0), tensor(0.F), string_tensor("")));

  session.initialize_remaining();
  const Feeds feeds{{states, random::normal({64, 2}, {.seed = random::key(1)})}};
  session.run({set_statistics, synchronize}, feeds);
  expect(divergence(feeds) == 0, "the copies start alike");
  const auto [count, loss, logged] = session.run(updates, feeds);
  expect(!strings_of(logged)[0].empty(), "the loop gives its summaries");
  expect(divergence(feeds) > 0, "updates move the policy away");
}

void step_on_slices() {
  const InteractiveSession session;
  const Variable w(tensor(1.F));
  const Tensor x = placeholder(float32, {unknown});
  optim::SGD sgd({.learning_rate = 0.01});
  const Tensor slope = sgd.compute_gradients(square(w * x))[0].gradient;
  const Operation step = sgd.apply_gradients({{slope, w}});
  session.initialize_remaining();
  const Tensor total = eval(slope, {{x, tensor({1, 2})}}) + eval(slope, {{x, tensor({3})}});
  eval(step, {{slope, total}});
  expect(close_to(eval(w), 0.72),
         "gradients of slices, fed back, make the step of the whole batch");
}

void example() {
  improve_policy();
  step_on_slices();
}

}  // namespace

int main() { return status_of(example); }
