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

  session.run(w.initializer());
  const std::size_t nodes = graph.size();
  CHECK(CheckpointReader(saver.save(session, folder / "m", 20)).keys() ==
        std::vector<std::string>{"net/w"});
  const Session restored(graph);
  saver.restore(restored, folder.path());
  CHECK(same(restored.run(w), session.run(w)));
  CHECK(graph.size() == nodes);
  session.initialize_remaining();
  CHECK(CheckpointReader(saver.save(session, folder / "m", 21)).keys() == Names{"later", "net/w"});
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
  const Folder folder;
  CHECK(refuses([&] { Saver().save(folder / "m"); }, "there are no variables"));
  CHECK(refuses([] { Saver({.variables = std::vector<Variable>()}); }, "there are no variables"));
}

TEST_CASE("training resumes in a new process bit for bit, with dropout and shuffling") {
  const Folder folder;
  const Tensor data = noise({12, 3}, -1, 1, float32);
  const auto train = [&](int steps, const char* from, const char* to) {
    const InStore opened;
    random::seed(from == nullptr ? 1 : 2);
    optim::Adam adam;
    nn::Dense dense(2);
    nn::BatchNorm norm;
    const Variable position(tensor(0, int64), {.name = "position"});
    const auto step = trace([&] {
      const Tensor next = position.assign_add(1) - 1;
      const Tensor order =
          random::permutation(12, stack({cast(next / 3, uint64), tensor(7, uint64)}));
      const Tensor x = gather(data, gather(reshape(order, {3, 4}), mod(next, 3)));
      Tape tape;
      adam.minimize(
          tape, mean(square(where(random::bernoulli({4, 2}, 0.5), norm(dense(x), true), 0) - 1)));
    });
    norm(dense(data), false);
    adam.build(trainable_variables());
    const Saver saver({.with_random_state = true});
    if (from != nullptr) saver.restore(folder / from);
    for (int i = 0; i < steps; ++i) step();
    return checkpoint_exists(saver.save(folder / to));
  };
  CHECK(holds_in_child([&] { return train(20, nullptr, "straight"); }));
  CHECK(holds_in_child([&] { return train(10, nullptr, "half"); }));
  CHECK(holds_in_child([&] { return train(10, "half", "resumed"); }));
  const auto resumed = load_tensors(folder / "resumed");
  for (const auto& [key, value] : load_tensors(folder / "straight")) {
    CHECK(same(resumed.at(key), value));
  }
}

TEST_CASE_METHOD(InStore,
                 "savers keep their latest, across restarts, under state files of their own") {
  const Folder folder;
  const Variable w(ones({}));
  CHECK(all_checkpoints(folder.path()).empty());
  for (const int step : {8, 9, 10, 11}) Saver({.max_to_keep = 2}).save(folder / "m", step);
  CHECK(all_checkpoints(folder.path()) == std::vector{folder / "m-10", folder / "m-11"});
  CHECK_FALSE(checkpoint_exists(folder / "m-9"));
  CHECK_FALSE(checkpoint_exists(folder / "m"));
  for (const int step : {1, 2, 3, 4, 5, 6, 3}) {
    Saver({.state_file = "best"}).save(folder / "b", step);
  }
  std::vector<std::int64_t> steps;
  for (const auto& prefix : all_checkpoints(folder.path(), "best")) {
    steps.push_back(checkpoint_step(prefix).value_or(-1));
  }
  CHECK(steps == std::vector<std::int64_t>{2, 4, 5, 6, 3});
  CHECK(latest_checkpoint(folder.path()) == folder / "m-11");
  CHECK(latest_checkpoint(folder.path(), "best") == folder / "b-3");
}

TEST_CASE_METHOD(InStore, "one checkpoint stays for each stretch of time") {
  const Folder folder;
  const Variable w(ones({}));
  for (const int step : {1, 2}) {
    Saver({.max_to_keep = 1, .keep_every = std::chrono::hours(1)}).save(folder / "m", step);
  }
  CHECK_FALSE(checkpoint_exists(folder / "m-1"));
  Saver({.max_to_keep = 1, .keep_every = std::chrono::seconds(0)}).save(folder / "m", 3);
  CHECK(checkpoint_exists(folder / "m-2"));
  CHECK(all_checkpoints(folder.path()).size() == 1);
}

TEST_CASE_METHOD(InGraph, "a saver renames, touches only its own variables, and can skip") {
  const Folder folder;
  const auto saved = save_checkpoint(
      folder / "m", {{"net/a", ones({2})}, {"net/b", tensor(2.F)}, {"net/c", ones({})}});
  const Variable q = get_variable("q", {});
  const Variable a = get_variable("net/a", {2});
  get_variable("net/c", {4});
  Saver({.renamed = {{"net/b", q}}}).restore(session, saved);
  CHECK(near(session.run(q), 2));
  CHECK(session.uninitialized_variables().size() == 2);
  CHECK(refuses([&] { Saver({.renamed = {{"x", q}, {"y", q}}}); }, "is listed as both"));
  CHECK(refuses<NotFound>([&] { Saver({.renamed = {{"old/net/b", q}}}).restore(session, saved); },
                          "\"net/b\""));
  CHECK(refuses<NotFound>([&] { Saver().restore(session, folder / "absent"); }, "absent"));

  const RestoreReport report = Saver().restore_matching(session, saved);
  CHECK(std::vector{report.restored, report.missing, report.mismatched, report.unused} ==
        std::vector<Names>{{"net/a"}, {"q"}, {"net/c"}, {"net/b"}});
  CHECK(same(session.run(a), ones({2})));
}

TEST_CASE_METHOD(InStore, "a restore does not change a value that was read before it") {
  const Folder folder;
  const Variable w(noise({100'000}));
  const auto saved = Saver().save(folder / "m");
  const Tensor first = w.read() + 0;
  const Tensor second = w.assign_add(ones_like(first));
  Saver().restore(saved);
  CHECK(same(w, first));
  CHECK(same(second, first + 1));
}

TEST_CASE_METHOD(InGraph, "init_from_checkpoint replaces initializers") {
  const Folder folder;
  const auto saved =
      save_checkpoint(folder / "m", {{"net/a", full({2}, 3.F)}, {"net/b", tensor(2.F)}});
  const Variable a = get_variable("new/a", {2});
  const Variable b = get_variable("new/b", {});
  const Variable other = get_variable("newer", {}, {.initializer = init::constant(7)});
  CHECK(refuses([&] { init_from_checkpoint(saved, {{"net/z", "newer"}}); }, "net/z"));
  CHECK(refuses([&] { init_from_checkpoint(saved, {{"net/a", "newer"}}); }, "float32[2]"));
  init_from_checkpoint(saved, {{"net/", "new/"}});
  CHECK(session.uninitialized_variables().size() == 3);
  session.run(global_variables_initializer());
  CHECK(same(session.run(a), full({2}, 3.F)));
  CHECK(near(session.run(b), 2));
  CHECK(near(session.run(other), 7));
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

TEST_CASE_METHOD(InStore, "one error lists what is missing and what does not fit") {
  const Folder folder;
  const Variable weights(ones({2}), {.name = "weights"});
  const Variable count(ones({2}), {.name = "count"});
  save_checkpoint(folder / "m", {{"weight", zeros({2})}, {"count", zeros({3})}});
  CHECK(
      refuses<NotFound>([&] { Saver().restore(folder.path()); },
                        "\"weights\" is missing; there is \"weight\"\n  \"count\" is float32[3]"));
}

TEST_CASE_METHOD(InStore, "eager variables are restored as far as they match") {
  const Folder folder;
  const Variable kept(zeros({2}), {.name = "kept"});
  const Variable added(zeros({2}), {.name = "added"});
  const auto prefix = save_checkpoint(folder / "m", {{"kept", ones({2})}, {"gone", ones({})}});
  CHECK(CheckpointReader(folder.path()).prefix() == prefix);
  const RestoreReport report = Saver().restore_matching(prefix);
  CHECK(std::tie(report.restored, report.missing, report.unused) ==
        std::tuple(Names{"kept"}, Names{"added"}, Names{"gone"}));
  CHECK(near(kept + added, ones({2})));
}

}  // namespace reel::test
