// Checkpoints of optimizers: several of them, in mid-round, on 16-bit weights and during training.
#include <thread>

#include "support/support.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

// Runs `action` with the store of a new thread, where names are not made unique.
void in_a_new_thread(const std::function<void()>& action) { std::jthread(action).join(); }

}  // namespace

TEST_CASE("two optimizers of one kind resume, outside a store too") {
  const Folder folder;
  const bool builds_first = GENERATE(false, true);
  Tensors ends;
  for (const bool resumes : {false, true}) {
    in_a_new_thread([&] {
      const Variable w(tensor(1.F), {.name = "w"});
      optim::Adam slow({0.01});
      optim::Adam fast({.learning_rate = 0.1, .beta1 = 0.5});
      const auto steps = [&](float slope) {
        slow.apply_gradients({{tensor(slope), w}});
        fast.apply_gradients({{tensor(-3 * slope), w}});
      };
      if (resumes && builds_first) steps(7);
      if (resumes) {
        Saver().restore(folder.path());
      } else {
        steps(1);
        Saver().save(folder / "model");
      }
      steps(-0.25);
      ends.push_back(w);
    });
  }
  CHECK(same(ends[1], ends[0]));
}

TEST_CASE("optimizers that step in another order after a resume each get their own state") {
  const auto run = [](const Folder& folder, int from, int to) {
    const InStore opened;
    const Variable a(tensor(0.F), {.name = "a"});
    const Variable b(tensor(0.F), {.name = "b"});
    optim::Adam rare({0.1});
    optim::Adam usual({0.1});
    if (from > 0) Saver().restore(folder.path());
    for (int i = from; i < to; ++i) {
      if (i % 4 == 0) rare.apply_gradients({{tensor(1.F + i), a}, {tensor(2.F), b}});
      usual.apply_gradients({{tensor(3.F - i), b}});
    }
    Saver().save(folder / "model", to);
    return stack({a, b});
  };
  const Folder straight;
  const Folder broken;
  run(broken, 0, 5);
  run(broken, 5, 7);
  CHECK(same(run(broken, 7, 14), run(straight, 0, 14)));
}

TEST_CASE_METHOD(InStore, "going back to before the first step forgets the optimizer's state") {
  const Folder folder;
  const Variable w(tensor(1.F), {.name = "w"});
  optim::Adam adam({0.25});
  optim::MovingAverage averages;
  const Saver saver;
  saver.save(folder / "model", 0);
  adam.apply_gradients({{tensor(nan), w}});
  averages.apply();
  saver.restore(folder.path());
  adam.apply_gradients({{tensor(3.F), w}});
  CHECK(near(w, 0.75));
  CHECK(near(averages.average(w), 1));
}

TEST_CASE_METHOD(InStore, "so does going back by objects") {
  const Folder folder;
  const Variable w(tensor(1.F));
  optim::Adam adam({0.25});
  ObjectSaver saver;
  saver.track("w", w);
  saver.track("adam", adam);
  saver.save(folder / "objects");
  adam.apply_gradients({{tensor(nan), w}});
  saver.restore(folder.path());
  adam.apply_gradients({{tensor(3.F), w}});
  CHECK(near(w, 0.75));
}

TEST_CASE("waiting weights survive other warm starts, and a save to another folder") {
  const Folder folder;
  save_tensors(folder / "old.npz",
               {{"a/w", tensor(2.F)}, {"a/w/gain", ones({2})}, {"b/w", tensor(3.F)}});
  {
    const InStore opened;
    init_from_checkpoint(folder / "old.npz", {{"a/", "a/"}});
    init_from_checkpoint(folder / "old.npz", {{"b/", "b/"}});
    CHECK(near(get_variable("a/w", {}), 2));
    CHECK(near(get_variable("a/w/gain", {2}), ones({2})));
    CHECK(refuses([] { get_variable("b/other", {}); }, "has no value for"));
    CHECK(near(get_variable("b/w", {}), 3));
  }
  const InStore opened;
  Saver().restore(folder / "old.npz");
  CHECK(near(CheckpointReader(Saver().save(folder / "next/model", 1)).read("b/w"), 3));
}

TEST_CASE("accumulation of sparse gradients resumes in mid-round, even with no list of rows") {
  const Folder folder;
  const bool lists_rows = GENERATE(false, true);
  const bool steps_first = GENERATE(false, true);
  Tensors ends;
  for (const bool resumes : {false, true}) {
    const InStore opened;
    const Variable table(ones({9, 2}), {.name = "table"});
    optim::Accumulated optimizer(optim::Adagrad({0.5}), 2);
    const auto step = [&](int row) {
      Tape tape;
      optimizer.minimize(tape, gather(table, tensor({row})));
    };
    if (resumes && steps_first) step(0);
    if (resumes) {
      Saver().restore(folder / "model");
    } else {
      step(7);
      std::vector<Variable> saved = global_variables();
      std::erase_if(saved, [&](const Variable& v) { return !lists_rows && !v.shape().is_known(); });
      Saver({.variables = saved}).save(folder / "model");
    }
    step(3);
    ends.push_back(table);
  }
  CHECK(number(ends[0](7, 0)) < 1);
  CHECK(same(ends[1], ends[0]));
}

TEST_CASE_METHOD(InStore, "a 16-bit weight restores from its float32 average") {
  const Folder folder;
  const Variable w(full({2}, 2, bfloat16), {.name = "w"});
  optim::MovingAverage averages({.decay = 0.7});
  averages.apply();
  w.assign(full({2}, 3, bfloat16));
  averages.apply();
  Saver().save(folder / "model");
  Saver({.renamed = averages.variables_to_restore()}).restore(folder.path());
  CHECK(same(w, full({2}, 2.3, bfloat16)));
  w.assign(zeros_like(w));
  init_from_checkpoint(folder.path(), {{"w/ExponentialMovingAverage", "w"}});
  CHECK(same(w, full({2}, 2.3, bfloat16)));
}

TEST_CASE_METHOD(InStore, "a checkpoint that is saved during training holds whole steps") {
  const Folder folder;
  std::vector<optim::Gradient> slopes(30);
  for (optim::Gradient& each : slopes) each = {ones({2000}), Variable(zeros({2000}))};
  optim::Momentum optimizer({1, 0});
  optimizer.apply_gradients(slopes);
  const std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) optimizer.apply_gradients(slopes);
  });
  for (int i = 0; i < 5; ++i) {
    const CheckpointReader saved(Saver().save(folder / "model"));
    CHECK(same(saved.read("Variable"), saved.read("Variable_29")));
  }
}

}  // namespace reel::test
