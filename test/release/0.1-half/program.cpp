// Resumes training from a checkpoint of release 0.1, which kept the state of 16-bit weights in 16
// bits, and no list of an accumulated table's rows. Neither it nor saved/ may change.
//
//   program FOLDER           checks the checkpoint there
//   program FOLDER --write   made it
#include <cstdio>
#include <stdexcept>

#include <reel/reel.hpp>

using namespace reel;

namespace {

struct Training {
  void step(int row) {
    Tape tape;
    const Tensor y = norm(dense(gather(table, tensor({row, 0}))), true);
    optimizer.minimize(tape, mean(square(y - 1)));
    averages.apply();
  }

  Store store;
  Scope scope = store.as_default();
  Variable table{cast(reshape(arange(8.), {4, 2}), bfloat16), {.name = "table"}};
  nn::Dense dense{2, {.kernel_initializer = init::ones()}};
  nn::BatchNorm norm;
  optim::Accumulated optimizer{optim::Adam({.learning_rate = 0.1}), 2};
  optim::MovingAverage averages{{.decay = 0.5}};
};

// The state is made by a step before the restore, or by one after it.
void check(const std::filesystem::path& folder, bool steps_first) {
  Training training;
  if (steps_first) training.step(2);
  Saver().restore(folder);
  const CheckpointReader saved(folder);
  if (saved.dtype("table/Adam") != bfloat16) throw std::logic_error("the state is not 16-bit");
  if (!steps_first) {
    training.norm(training.dense(training.table), false);
    training.optimizer.build(trainable_variables());
  }
  for (const Variable& variable : training.store.variables()) {
    const std::string key = variable.name().substr(0, variable.name().size() - 2);
    if (saved.contains(key) &&
        variable.read().to_vector<double>() != saved.read(key).to_vector<double>()) {
      throw std::logic_error(key + " was not restored");
    }
  }
  // The round that was under way had a gradient for row 3.
  training.step(1);
  if (all(training.optimizer.slot(training.table, "m").read()(3) == 0).item<bool>()) {
    throw std::logic_error("the saved part of the round was lost");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::logic_error("name a folder");
  const std::filesystem::path folder = argv[1];
  if (argc > 2) {
    Training training;
    for (const int row : {1, 2, 3}) training.step(row);
    Saver().save(folder / "model");
    return 0;
  }
  check(folder, true);
  check(folder, false);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
