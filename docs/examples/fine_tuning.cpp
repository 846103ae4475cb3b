// Fine-tunes a network whose layers come from two checkpoints, beside a fixed copy of its start.
#include "expect.hpp"

using namespace reel;

namespace {

Tensor network(const Tensor& x, const std::string& head) {
  return nn::dense(nn::dense(nn::dense(x, 4, {.name = "backbone"}), 4, {.name = "neck"}), 2,
                   {.name = head});
}

void save_layers(const std::filesystem::path& prefix, const std::vector<std::string>& layers) {
  const Scope fresh = Store().as_default();
  network(ones({1, 3}), "head");
  Saver({.variables = slim::variables_to_restore(layers)}).save(prefix);
}

void example() {
  const Scratch folder;
  save_layers(folder.path / "first", {"backbone"});
  save_layers(folder.path / "second", {"neck", "head"});

  const InteractiveSession session;
  const Tensor x = constant(ones({1, 3}));
  const Operation train = optim::SGD().minimize(sum(square(network(x, "new_head") - 1)));
  const std::vector<Variable> weights = trainable_variables();
  const Saver saver;
  saver.restore_matching(session, folder.path / "first");
  const RestoreReport report = saver.restore_matching(session, folder.path / "second");
  expect(report.unused == std::vector<std::string>{"head/bias", "head/kernel"},
         "the old head stays out");
  expect(session.uninitialized_variables().size() == 2, "only the new head lacks values");
  session.initialize_remaining();

  {
    const VariableScope prior("prior");
    network(x, "new_head");
  }
  const std::vector<Variable> twins = global_variables("prior");
  for (std::size_t i = 0; i < twins.size(); ++i) session.assign(twins[i], session.run(weights[i]));
  expect(session.uninitialized_variables().empty(), "everything has a value");

  session.run(train);
  const Tensor saved = CheckpointReader(folder.path / "first").read("backbone/kernel");
  expect(close_to(session.run(twins[0]), saved, 0), "the twin keeps the saved bits");
  expect(!close_to(session.run(weights[0]), saved, 0), "training moves the original");
}

}  // namespace

int main() { return status_of(example); }
