#include <thread>

#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "a saver restores into a session that was never initialized") {
  const Folder folder;
  const Variable w = get_variable("net/w", {2, 3});
  get_variable("local", {}, {.collections = {{keys::local_variables}}});
  const Saver saver;
  get_variable("later", {});
  CHECK(refuses<FailedPrecondition>([&] { saver.save(session, folder / "m"); },
                                    "\"net/w\" is not initialized"));
  CHECK(folder.files().empty());
  CHECK(refuses<FailedPrecondition>([&] { saver.save(folder / "m"); }, "needs a session"));

  session.run(global_variables_initializer());
  const std::size_t nodes = graph.size();
  CHECK(CheckpointReader(saver.save(session, folder / "m", 20)).keys() ==
        std::vector<std::string>{"net/w"});
  const Session restored(graph);
  saver.restore(restored, folder.path());
  CHECK(same(restored.run(w), session.run(w)));
  CHECK(graph.size() == nodes);
}

TEST_CASE_METHOD(InStore, "a failed restore lists every problem and changes nothing") {
  const Folder folder;
  const Variable a(ones({2}), {.name = "a"});
  const Variable b(ones({2}), {.name = "b"});
  const Variable c(ones({2}), {.name = "c"});
  const auto restore = [&] { Saver().restore(folder.path()); };
  save_checkpoint(folder / "m", {{"a", zeros({2})}});
  CHECK(refuses<NotFound>(restore, "\"b\" is missing\n  \"c\" is missing"));
  save_checkpoint(folder / "m", {{"a", zeros({2})}, {"b", zeros({3})}, {"c", zeros({2}, int32)}});
  CHECK(refuses(restore,
                "\"b\" is float32[3] there, but the variable is float32[2]\n  \"c\" is int32[2]"));
  save_checkpoint(folder / "m", {{"a", zeros({2})}, {"b", zeros({2})}, {"c", zeros({2})}});
  write_file(folder / "m.data-00000-of-00001", std::string(23, '\0') + "x");
  CHECK(refuses<DataLoss>(restore, "\"c\""));
  CHECK(same(a, ones({2})));
}

TEST_CASE("a saver needs variables, with distinct names") {
  const Variable first(ones({}));
  const Variable second(ones({}));
  CHECK(refuses([&] { Saver({.variables = {{first, second}}}); },
                "two variables are called \"Variable\""));
  const InStore empty;
  CHECK(refuses([] { Saver(); }, "there are no variables"));
}

TEST_CASE("training resumes from a checkpoint bit for bit") {
  const Folder folder;
  const Tensor x = noise({8, 3}, -1, 1, float32);
  const auto train = [&](int steps, bool resume) {
    const InStore opened;
    random::seed(1);
    optim::Adam adam;
    nn::Dense dense(2);
    nn::BatchNorm norm;
    const auto step = trace([&] {
      Tape tape;
      Tensor loss = mean(square(norm(dense(x), true) - 1));
      adam.minimize(tape, loss);
      return loss;
    });
    if (resume) {
      norm(dense(x), false);
      adam.build(trainable_variables());
      Saver().restore(folder.path());
    }
    Tensor loss;
    for (int i = 0; i < steps; ++i) loss = step();
    Saver().save(folder / "m");
    return loss;
  };
  const Tensor straight = train(20, false);
  train(10, false);
  CHECK(same(train(10, true), straight));
}

TEST_CASE("outside a store, a saver finds the variables that still live") {
  const Folder folder;
  std::jthread([&] {
    const Variable w(ones({}), {.name = "w"});
    Variable(ones({}), {.name = "gone"}).read();
    optim::Adam adam;
    adam.build({w});
    Saver().save(folder / "m");
  }).join();
  CHECK(CheckpointReader(folder.path()).keys() ==
        std::vector<std::string>{"beta1_power", "beta2_power", "w", "w/Adam", "w/Adam_1"});
}

}  // namespace reel::test
