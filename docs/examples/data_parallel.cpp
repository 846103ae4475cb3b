// Trains one classifier on any number of ranks: mpirun -n 4 build/docs/examples/data_parallel
#include "expect.hpp"

using namespace reel;

namespace {

Tensor classify(const Tensor& x, bool training) {
  const VariableScope sharing("net", {.reuse = Reuse::automatic});
  return nn::dense(
      relu(nn::batch_norm(nn::dense(x, 32), training, {.momentum = 0.9, .synchronized = true})), 2);
}

data::Dataset points(std::uint64_t key) {
  const Tensor x = random::normal({1000, 2}, {.seed = random::key(key)});
  return data::Dataset::slices({x, cast(prod(x, 1) > 0, int64)});
}

void example() {
  const int rank = distributed::rank();
  const int ranks = distributed::size();
  const Store store;
  const Scope scope = store.as_default();
  random::seed(rank);

  distributed::DataParallel adam(optim::Adam({.learning_rate = 0.02}));
  const auto step = trace([&](const data::Element& batch) {
    Tape tape;
    adam.minimize(tape, mean(sparse_softmax_cross_entropy(classify(batch[0], true), batch[1])));
  });
  // Every rank must take the same number of steps.
  const data::Dataset share = points(1).shard(ranks, rank, {.drop_remainder = true});
  for (const data::Element& batch : share.shuffle(1000).batch(1 + 64 / ranks).repeat(10)) {
    step(batch);
  }

  const metrics::Accuracy accuracy;
  for (const data::Element& batch : points(2).shard(ranks, rank).batch(100)) {
    accuracy.update(argmax(classify(batch[0], false)), batch[1]);
  }
  const auto score = accuracy.result_of_all_ranks().item<double>();
  distributed::on_first_rank([&] {
    expect(score > 0.93, "the accuracy is " + std::to_string(score));
    const Scratch folder;
    expect(checkpoint_exists(Saver().save(folder.path / "model")), "one rank saves for all");
  });
}

}  // namespace

int main() { return status_of(example); }
