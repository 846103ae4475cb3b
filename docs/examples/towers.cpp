// Trains two towers, each with its own copy of the weights, and loads the result into one.
#include "expect.hpp"

using namespace reel;

namespace {

Tensor loss_of(const Tensor& x) {
  return mean(square(nn::dense(tanh(nn::dense(x, 4)), 1) - sum(x, 1, true)));
}

Tensor batch_for(int step) { return random::normal({8, 3}, {.seed = random::key(step)}); }

// Saves the first tower before and after training.
void train_towers(const std::filesystem::path& folder) {
  const InteractiveSession session(Graph(), {.cpus = 2});
  const Tensor x = placeholder(float32, {8, 3});
  optim::SGD sgd({.learning_rate = 0.1});
  std::vector<std::vector<optim::Gradient>> towers;
  for (const Tensor& share : split(x, 2)) {
    const std::string number = std::to_string(towers.size());
    const DeviceScope device("/cpu:" + number);
    const VariableScope scope("v" + number);
    const Tensor loss = loss_of(share);
    towers.push_back(sgd.compute_gradients(loss, {.variables = trainable_variables("v" + number)}));
  }

  const std::vector<optim::Gradient> means = distributed::average_towers(towers);
  std::vector<optim::Gradient> of_all = means;
  std::vector<Operation> copying;
  SaverOptions without_prefix;
  for (std::size_t i = 0; i < means.size(); ++i) {
    const auto& [gradient, first] = means[i];
    of_all.push_back({gradient, towers[1][i].variable});
    copying.emplace_back(towers[1][i].variable.assign(first));
    without_prefix.renamed[first.name().substr(3, first.name().size() - 5)] = first;
  }
  const Operation step = sgd.apply_gradients(of_all);

  session.run(variables_initializer(trainable_variables("v0")));
  session.run(group(copying));
  const Saver saver(without_prefix);
  saver.save(session, folder / "before");
  for (int i = 0; i < 20; ++i) {
    session.run(step, {{x, batch_for(i)}});
  }
  saver.save(session, folder / "after");
}

void example() {
  const Scratch folder;
  train_towers(folder.path);

  const InteractiveSession session;
  const Tensor x = placeholder(float32, {8, 3});
  const Operation step = optim::SGD({.learning_rate = 0.1}).minimize(loss_of(x));
  const Saver saver;
  saver.restore(session, folder.path / "before");
  for (int i = 0; i < 20; ++i) {
    session.run(step, {{x, batch_for(i)}});
  }
  const auto alone = session.run(saver.variables());
  saver.restore(session, folder.path / "after");
  for (const auto& [key, value] : session.run(saver.variables())) {
    expect(close_to(value, alone.at(key)), key + " is as one device on the whole batch leaves it");
  }
}

}  // namespace

int main() { return status_of(example); }
