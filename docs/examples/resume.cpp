// Trains two networks in one folder, stops, resumes bit for bit, and serves their averaged weights.
// Each call of `train` starts from nothing but the files, as a new process would.
#include "expect.hpp"

using namespace reel;

namespace {

using std::filesystem::path;

Tensor predict(const Tensor& x, const nn::Training& training) {
  return nn::dense(nn::dropout(nn::batch_norm(nn::dense(x, 8), training), 0.2, training), 1);
}

void train(const path& folder, const std::string& name, std::int64_t last_step) {
  const InteractiveSession session;
  random::seed(1);
  const Tensor points = random::normal({20, 2}, {.seed = random::key(2)});
  const data::Iterator batches(data::Dataset::slices({points}).shuffle(20).repeat().batch(8),
                               {.saved = true});
  const Tensor x = batches.get_next()[0];
  const Tensor loss = mean(square(predict(x, true) - sum(x, 1, true)));
  const Operation step = optim::Adam().minimize(loss);
  const Operation averaging = optim::MovingAverage({.decay = 0.9}).apply();
  const Tensor logged = summary::scalar(name, loss);

  const Saver saver(
      {.max_to_keep = 2, .state_file = name + "_checkpoint", .with_random_state = true});
  const std::optional<path> latest = latest_checkpoint(folder, name + "_checkpoint");
  latest ? saver.restore(session, *latest) : session.initialize_remaining();
  const summary::Writer writer(folder);
  for (std::int64_t i = checkpoint_step(latest.value_or("")).value_or(0) + 1; i <= last_step; ++i) {
    writer.add(session.run({logged, step, averaging})[0], i);
    if (i % 5 == 0) saver.save(session, folder / name, i);
  }
}

void example() {
  const Scratch folder;
  for (const std::int64_t last_step : {10, 20}) train(folder.path, "broken", last_step);
  train(folder.path, "straight", 20);
  expect(all_checkpoints(folder.path, "broken_checkpoint").size() == 2,
         "each keeps two checkpoints");
  const auto straight = load_tensors(folder.path / "straight-20");
  bool equal = true;
  for (const auto& [key, value] : load_tensors(folder.path / "broken-20")) {
    equal &= all(value == straight.at(key)).item<bool>();
  }
  expect(equal, "the resumed run ends with the same bits");

  const InteractiveSession serving;
  const Tensor y = predict(ones({1, 2}), false);
  Saver({.renamed = optim::MovingAverage().variables_to_restore()})
      .restore(serving, folder.path / "broken-20");
  expect(close_to(serving.run("dense/kernel:0"),
                  straight.at("dense/kernel/ExponentialMovingAverage"), 0),
         "it serves the averages");
  print(serving.run(y));
}

}  // namespace

int main() { return status_of(example); }
