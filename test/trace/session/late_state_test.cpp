// Saving and restoring state that is made after the saver, or after the restore.
#include <bit>
#include <cmath>
#include <thread>

#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

namespace fs = std::filesystem;

// All its state is made on first use.
struct LazyTraining {
  Tensor loss() {
    const Tensor x = reshape(cast(batches().get_next()[0], float32), {2, 1});
    return mean(square(norm(dense(x), true) - x));
  }

  const data::Iterator& batches() {
    if (!iterator)
      iterator.emplace(data::Dataset::range(90).batch(2), data::IteratorOptions{.saved = true});
    return *iterator;
  }

  void eager_step() {
    Tape tape;
    const Tensor value = loss();
    adam.minimize(tape, value, {.global_step = get_or_create_global_step()});
    averages.apply();
  }

  std::optional<data::Iterator> iterator;
  nn::Dense dense{3};
  nn::BatchNorm norm;
  optim::Adam adam{{.learning_rate = 0.05}};
  optim::MovingAverage averages{{.decay = 0.5}};
};

// Restores first, if there is something to restore, then builds, trains and saves.
void train_lazily(std::string_view mode, int steps, const fs::path& from, const fs::path& to) {
  const InStore opened;
  std::optional<Tracer> tracer;
  std::optional<InteractiveSession> session;
  if (mode == "tracer") tracer.emplace();
  if (mode == "graph") session.emplace();
  random::seed(from.empty() ? 5 : 6);
  const Saver saver;
  if (!from.empty()) session ? saver.restore(*session, from) : saver.restore(from);
  LazyTraining training;
  if (session) {
    const Operation step =
        training.adam.minimize(training.loss(), {.global_step = get_or_create_global_step()});
    const Operation averaging = training.averages.apply();
    session->initialize_remaining();
    for (int i = 0; i < steps; ++i) session->run({step, averaging});
    saver.save(*session, to);
    return;
  }
  const auto traced = trace([&] { training.eager_step(); });
  for (int i = 0; i < steps; ++i) mode == "trace" ? traced() : training.eager_step();
  saver.save(to);
}

template <class Half>
Tensor every_value_of() {
  std::vector<Half> values(1 << 16);
  for (std::size_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
  }
  return tensor(values);
}

Variable named_scalar(const char* name, float value = 0) {
  return Variable(tensor(value), {.name = name});
}

}  // namespace

TEST_CASE("a program that restores before it builds anything goes on exactly") {
  for (const char* mode : {"eager", "trace", "tracer", "graph"}) {
    INFO(mode);
    const Folder folder;
    const Warnings warnings;
    train_lazily(mode, 5, {}, folder / "straight");
    train_lazily(mode, 3, {}, folder / "half");
    train_lazily(mode, 2, folder / "half", folder / "resumed");
    CHECK(CheckpointReader(folder / "half").contains("dense/kernel/Adam"));
    const auto resumed = load_tensors(folder / "resumed");
    for (const auto& [key, value] : load_tensors(folder / "straight")) {
      INFO(key);
      CHECK(same(resumed.at(key), value));
    }
    CHECK(warnings.all.empty());
  }
}

TEST_CASE_METHOD(InStore, "an early saver restores a backbone under a new head") {
  const Folder folder;
  save_tensors(folder / "old.npz",
               {{"body", tensor(3.F)}, {"neck", tensor(4.F)}, {"head", ones({9})}});
  const Variable body = named_scalar("body");
  const Saver early;
  const Variable neck = named_scalar("neck");
  const Variable head = named_scalar("head", 1);
  const Variable added = named_scalar("added", 2);
  const Warnings warnings;
  early.restore(folder / "old.npz");
  CHECK(near(stack({body, neck, head, added}), tensor({3, 4, 1, 2})));
  CHECK(warnings.all.size() == 1);
  CHECK(refuses<NotFound>([&] { Saver().restore(folder / "old.npz"); }, "added"));
}

TEST_CASE("later variables with no names do not stop an early saver's restore") {
  const Folder folder;
  save_tensors(folder / "m", {{"body", tensor(3.F)}});
  std::jthread([&] {
    const Variable body = named_scalar("body");
    const Saver early;
    const std::array head{Variable(ones({2})), Variable(ones({}))};
    early.restore(folder / "m");
    CHECK(near(body, 3));
    CHECK(refuses([&] { early.save(folder / "m"); }, "two variables are called"));
  }).join();
}

TEST_CASE("a waiting value is the restored file's, whatever becomes of the file") {
  const Tensor large = full({4'500'000}, 6.F);
  for (const char* name : {"m", "m.npz", "m.safetensors"}) {
    INFO(name);
    const Folder folder;
    const InStore opened;
    save_tensors(folder / name, {{"small", tensor(5.F)}, {"large", large}});
    Saver().restore(folder / name);
    save_tensors(folder / name, {{"small", tensor(0.F)}});
    for (const std::string& file : folder.files()) fs::remove(folder / file);
    CHECK(near(named_scalar("small"), 5));
    CHECK(near(min(Variable(large * 0, {.name = "large"})), 6));
  }

  const Folder folder;
  const InStore opened;
  const fs::path path = folder / "m.safetensors";
  save_tensors(path, {{"small", tensor(5.F)}, {"large", large}});
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  Saver().restore(path);
  write_file(path, std::string(fs::file_size(path), '\0'));
  CHECK(near(named_scalar("small"), 5));
  CHECK(refuses<DataLoss>([&] { Variable(large, {.name = "large"}); }, "was overwritten"));
}

TEST_CASE("a waiting value goes to one global variable of its own store") {
  const Folder folder;
  save_tensors(folder / "m", {{"a", tensor(5.F)}, {"b", tensor(6.F)}, {"c", tensor(7.F)}});
  std::jthread([&] {
    const Variable c = named_scalar("c");
    Saver({.variables = {{c}}}).restore(folder / "m");
    const double unlisted = number(named_scalar("a"));
    Saver().restore(folder / "m");
    const Variable first = named_scalar("a");
    const Variable second = named_scalar("a");
    const Variable local(tensor(0.F), {.name = "b", .collections = {{keys::local_variables}}});
    const InStore other;
    CHECK(near(first, 5));
    CHECK(unlisted + number(second + local + named_scalar("b")) == 0);
  }).join();
}

TEST_CASE_METHOD(InStore, "a later restore outdates the optimizer state of an earlier one") {
  const Folder folder;
  save_tensors(folder / "run", {{"w", tensor(1.F)},
                                {"w/Adam", tensor(9.F)},
                                {"beta1_power", tensor(0.1F)},
                                {"other", tensor(4.F)}});
  save_tensors(folder / "weights", {{"w", tensor(2.F)}});
  const Variable w = named_scalar("w");
  Saver().restore(folder / "run");
  Saver().restore(folder / "weights");
  optim::Adam adam;
  adam.build({w});
  CHECK(near(adam.slot(w, "m"), 0));
  CHECK(near(Saver().variables().at("beta1_power"), 0.9));
  CHECK(near(named_scalar("other"), 4));
}

TEST_CASE_METHOD(InStore, "a resumed run that saves before its first step keeps what still waits") {
  const Folder folder;
  save_checkpoint(folder / "m", {{"w", tensor(1.F)}, {"w/Adam", tensor(9.F)}}, {.step = 4});
  named_scalar("w");
  const Saver saver({.max_to_keep = 1});
  saver.restore(folder.path());
  CHECK(CheckpointReader(saver.save(folder / "export")).keys() == Names{"w", "w/Adam"});
  CHECK(near(CheckpointReader(saver.save(folder / "m", 5)).read("w/Adam"), 9));
}

TEST_CASE_METHOD(InStore,
                 "partitioned variables, and those made again after a failure, get theirs") {
  const Folder folder;
  const Tensor table = noise({5, 2}, -1, 1, float32);
  save_tensors(folder / "m", {{"table", table}, {"w", tensor(3.F)}});
  Saver().restore(folder / "m");
  CHECK(same(get_variable("table", {5, 2}, {.partitioner = Partitioner{.parts = 2}}), table));
  const auto failing = [](const Tensor&) -> Tensor { throw InvalidArgument("no penalty"); };
  CHECK(refuses([&] { get_variable("w", {}, {.regularizer = failing}); }, "no penalty"));
  CHECK(near(get_variable("w", {}), 3));
}

TEST_CASE("each session gets the later state of its own restore, random state too") {
  const Folder folder;
  Tensor next;
  {
    const InteractiveSession session;
    const Saver saver({.with_random_state = true});
    named_scalar("w", 8);
    const Tensor draw = random::uniform({4}, {.seed = 3});
    session.initialize_remaining();
    session.run(draw);
    saver.save(session, folder / "m");
    next = session.run(draw);
  }
  const InteractiveSession session;
  const Session other(session.graph());
  Saver({.with_random_state = true}).restore(session, folder.path());
  const Variable w = named_scalar("w");
  CHECK(same(session.run(random::uniform({4}, {.seed = 3})), next));
  CHECK(near(session.run(w), 8));
  CHECK(other.uninitialized_variables().size() == 1);
}

TEST_CASE("a saver with nothing to restore says when it is in the wrong place") {
  const Folder folder;
  save_tensors(folder / "m", {{"w", tensor(3.F)}});
  const InStore outer;
  const Saver saver;
  {
    const InStore inner;
    CHECK(refuses([&] { saver.restore(folder / "m"); }, "there are no variables"));
  }
  saver.restore(folder / "m");
  const Warnings warnings;
  named_scalar("kernel");
  named_scalar("bias");
  CHECK(warnings.all.size() == 1);
}

TEST_CASE("a warm start before the model is built reaches its weights, and no optimizer state") {
  const Folder folder;
  save_tensors(folder / "m", {{"old/w", tensor(3.F)}, {"old/w/Adam", tensor(9.F)}});
  for (const bool in_graph : {false, true}) {
    const InStore opened;
    std::optional<InteractiveSession> session;
    if (in_graph) session.emplace();
    CHECK(refuses([&] { init_from_checkpoint(folder / "m", {{"odd/", "new/"}}); }, "odd/"));
    init_from_checkpoint(folder / "m", {{"old/", "new/"}});
    const Variable w = get_variable("new/w", {});
    optim::Adam adam;
    adam.build({w});
    if (session) session->initialize_remaining();
    CHECK(near(eval(w), 3));
    CHECK(near(eval(adam.slot(w, "m")), 0));
    CHECK(refuses([&] { init_from_checkpoint(folder / "m", {{"old/", "nwe/"}}); }, "nwe/"));
  }
}

TEST_CASE("every 16-bit value restores exactly into a float32 variable") {
  const Folder folder;
  for (const DType dtype : {float16, bfloat16}) {
    const Tensor narrow = dtype == float16 ? every_value_of<Float16>() : every_value_of<BFloat16>();
    const auto is_exact = [&](const Tensor& wide) {
      const auto got = wide.to_vector<float>();
      const int fraction_bits = dtype == float16 ? 10 : 7;
      // The least positive value is subnormal.
      return got[1] == std::ldexp(1.F, (dtype == float16 ? -14 : -126) - fraction_bits) &&
             near(wide, cast(narrow, float32), 0);
    };
    const Tensor blank = zeros(narrow.shape());
    {
      const InStore opened;
      ObjectSaver objects;
      objects.track("w", Variable(narrow, {.name = "w"}));
      Saver().save(folder / "names");
      objects.save(folder / "objects");
    }
    const InStore opened;
    Saver().restore(folder / "names");
    const Variable w(blank, {.name = "w"});
    CHECK(is_exact(w));
    w.assign(blank);
    Saver().restore(folder / "names");
    CHECK(is_exact(w));
    ObjectSaver objects;
    objects.restore(folder / "objects-1");
    CHECK(is_exact(objects.track("w", Variable(blank))));

    const InteractiveSession session;
    const Variable parts =
        get_variable("w", blank.shape(), {.partitioner = Partitioner{.parts = 3}});
    init_from_checkpoint(folder / "names", {{"w", "w"}});
    session.initialize_remaining();
    CHECK(is_exact(session.run(parts)));
  }
}

TEST_CASE_METHOD(InStore, "savers write and restore the format that their path ends in") {
  const Variable w(tensor({1.5, -2.0}, bfloat16), {.name = "w"});
  for (const std::string ending : {".safetensors", ".npz"}) {
    const Folder folder;
    const Saver saver({.variables = {{w}}, .max_to_keep = 2});
    for (const int step : {7, 8, 9}) saver.save(folder / ("m" + ending), step);
    CHECK(folder.files() == Names{"checkpoint", "m-8" + ending, "m-9" + ending});
    CHECK(checkpoint_step(latest_checkpoint(folder.path()).value_or("")) == 9);
    w.assign(zeros_like(w));
    saver.restore(folder.path());
    CHECK(near(w, tensor({1.5, -2.0})));

    ObjectSaver objects;
    objects.track("w", w);
    CHECK(objects.save(folder / ("c" + ending)) == folder / ("c-1" + ending));
    objects.restore(folder.path()).require_consumed();
  }
  const Folder folder;
  save_tensors(folder / "fine.npz", {{"w", tensor({0.1F, 0.F})}});
  CHECK(refuses([&] { Saver({.variables = {{w}}}).restore(folder / "fine.npz"); },
                "float32[2] there"));
  CHECK(refuses([&] { save_checkpoint(folder / "s.npz", {{"s", string_tensor("a")}}); },
                "cannot hold"));
}

}  // namespace reel::test
