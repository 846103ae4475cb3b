#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

Names object_keys(const std::filesystem::path& path) {
  Names keys = CheckpointReader(path).keys();
  for (std::string& key : keys) key = key.substr(0, key.find("/.ATTRIBUTES/VARIABLE_VALUE"));
  return keys;
}

void step_on_square(optim::Adam& adam, const Variable& w) {
  Tape tape;
  adam.minimize(tape, square(w));
}

}  // namespace

TEST_CASE_METHOD(InStore, "an object's variables are saved by their shortest paths") {
  const Folder folder;
  ObjectSaver saver;
  Trackable sub;
  const Variable shared = saver.track("ones", Variable(ones({}), {.name = "sc/other"}));
  sub.track("again", shared);
  sub.track("k", Variable(ones({})));
  sub.track("l", std::vector{Variable(ones({}))});
  saver.track("sub", sub);
  CHECK(refuses([&] { saver.track("ones", Variable(ones({}))); }, "ones"));
  CHECK(saver.save(folder / "c") == folder / "c-1");
  CHECK(object_keys(saver.save(folder / "c")) ==
        Names{"_CHECKPOINTABLE_OBJECT_GRAPH", "ones", "save_counter", "sub/k", "sub/l/0"});
  CHECK(latest_checkpoint(folder.path()) == folder / "c-2");
}

TEST_CASE_METHOD(InStore, "TensorFlow's object checkpoint is restored as its objects appear") {
  const Folder folder;
  ObjectSaver saver;
  Trackable model;
  saver.track("model", model);
  const RestoreStatus status = saver.restore(fixture("objects"));
  const Variable w = model.track("w", Variable(zeros({})));
  CHECK(near(w, 0.9));
  optim::Adam adam({0.1});
  saver.track("opt", adam);
  step_on_square(adam, w);
  CHECK(near(w, 0.800413));
  status.require_objects_matched();
  CHECK(refuses<FailedPrecondition>([&] { status.require_consumed(); }, "model/list/0"));
  model.track("list", std::vector{Variable(zeros({1}))});
  status.require_consumed();
  CHECK(object_keys(saver.save(folder / "c")) == object_keys(fixture("objects")));
  CHECK(checkpoint_exists(folder / "c-2"));

  CHECK(near(model.track("new", Variable(ones({}))), 1));
  CHECK(refuses<FailedPrecondition>([&] { status.require_objects_matched(); }, "new"));
}

TEST_CASE_METHOD(InGraph, "an object restore with a wrong shape changes nothing") {
  ObjectSaver saver;
  Trackable model;
  saver.track("model", model);
  const Variable w = model.track("w", Variable(zeros({})));
  model.track("list", std::vector{Variable(zeros({2}))});
  session.initialize_remaining();
  CHECK(refuses([&] { saver.restore(session, fixture("objects")); }, "[2]"));
  CHECK(near(session.run(w), 0));
}

TEST_CASE("a save keeps the objects and slots that a resumed run has not made yet") {
  const Folder folder;
  const std::string ending = GENERATE("", ".npz");
  const bool builds_layer = GENERATE(false, true);
  // Each number is a run of so many steps.
  const auto train = [&](const std::filesystem::path& to, const std::vector<int>& runs) {
    Tensor last;
    for (const int steps : runs) {
      const InStore opened;
      nn::Dense dense(2, {.kernel_initializer = init::constant(0.5)});
      optim::Adam adam({0.1});
      ObjectSaver saver({.max_to_keep = 1});
      saver.track("model", dense);
      if (steps > 0 || builds_layer) saver.track("optimizer", adam);
      if (latest_checkpoint(to)) saver.restore(to);
      if (builds_layer) dense(ones({1, 3}));
      for (int i = 0; i < steps; ++i) {
        Tape tape;
        last = sum(square(dense(ones({1, 3}))));
        adam.minimize(tape, last);
      }
      saver.save(to / ("c" + ending));
    }
    return last;
  };
  CHECK(same(train(folder / "broken", {2, 0, 0, 3}), train(folder / "straight", {5})));
  CHECK(object_keys(folder / "broken") == object_keys(folder / "straight"));
}

TEST_CASE_METHOD(InStore, "a new ObjectSaver does not replace the only save of another") {
  const Folder folder;
  const Warnings quiet;
  for (const int value : {6, 7}) {
    ObjectSaver saver;
    saver.track("x", Variable(tensor(value)));
    saver.save(folder / "c");
  }
  CHECK(near(CheckpointReader(folder / "c.earlier1-1").read("x/.ATTRIBUTES/VARIABLE_VALUE"), 6));
}

}  // namespace reel::test
