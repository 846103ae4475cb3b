// One model function, run eagerly and as a graph, which hand an object checkpoint back and forth.
#include "expect.hpp"

using namespace reel;

namespace {

struct Trainer {
  Trainer() {
    random::seed(1);
    saver.track("net", net);
    saver.track("optimizer", rmsprop);
  }

  Tensor loss() {
    const Tensor x = constant(tensor({{1.F, 2.F}, {-1.F, 0.F}, {3.F, 1.F}}));
    return mean(square(net(x, true) - sum(x, 1, true)));
  }

  nn::Sequential net{nn::Dense(4), nn::BatchNorm(), relu, nn::Dense(1)};
  optim::RMSProp rmsprop{{.learning_rate = 0.01, .centered = true}};
  ObjectSaver saver;
};

// Each takes five steps, from the checkpoint `from` if it is given, and gives their losses.
Tensor eagerly(const std::filesystem::path& from, const std::filesystem::path& to) {
  const Scope store = Store().as_default();
  Trainer trainer;
  if (!from.empty()) trainer.saver.restore(from);
  std::vector<Tensor> losses;
  for (int i = 0; i < 5; ++i) {
    Tape tape;
    trainer.rmsprop.minimize(tape, losses.emplace_back(trainer.loss()));
  }
  trainer.saver.save(to / "c");
  return stack(losses);
}

Tensor in_graph(const std::filesystem::path& from, const std::filesystem::path& to) {
  const InteractiveSession session;
  Trainer trainer;
  const Tensor loss = trainer.loss();
  const Operation step = trainer.rmsprop.minimize(loss);
  session.initialize_remaining();
  if (!from.empty()) trainer.saver.restore(session, from).require_consumed();
  std::vector<Tensor> losses(5);
  for (Tensor& each : losses) each = session.run({loss, step})[0];
  trainer.saver.save(session, to / "c");
  return stack(losses);
}

void example() {
  const Scratch folder;
  const std::filesystem::path& at = folder.path;
  const Tensor first = eagerly({}, at / "eager");
  expect(close_to(in_graph({}, at / "graph"), first), "the losses agree step by step");
  const Tensor later = eagerly(at / "graph", at / "eager again");
  expect(close_to(in_graph(at / "eager", at / "graph again"), later),
         "each resumes from the other");
  expect((later(0) < first(-1)).item<bool>(), "and goes on from there");
  const auto ends = load_tensors(at / "graph again");
  bool equal = true;
  for (const auto& [key, value] : load_tensors(at / "eager again")) {
    equal &= value.dtype() != float32 || close_to(value, ends.at(key));
  }
  expect(equal, "the variables agree");
}

}  // namespace

int main() { return status_of(example); }
