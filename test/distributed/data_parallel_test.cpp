#include "distributed/on_ranks.hpp"

namespace reel::test {
namespace {

using namespace distributed;

enum class Way : std::uint8_t { eager, traced, session };

// With an embedding, a convolution, batch norm, and variables of two types.
Tensor loss_of(const Tensor& x, bool synchronized) {
  const VariableScope sharing("net", {.reuse = Reuse::automatic});
  const Tensor ids = cast(abs(x(Slice{}, 0, 0, 0)) * 4.9, int64);
  const Tensor filtered = conv(x, get_variable("filter", {2, 2, 2, 3}, {.dtype = float64}));
  const Tensor y = flatten(
      tanh(nn::batch_norm(filtered, true, {.momentum = 0.5, .synchronized = synchronized})));
  const Tensor rows = cast(gather(get_variable("table", {20, 4}), ids), float64);
  return mean(square(nn::dense(y, 4) + rows - 1));
}

// All the variables after a step on each batch.
template <class Optimizer>
std::map<std::string, Tensor> trained(Way way, Optimizer optimizer, const Tensors& batches,
                                      bool synchronized) {
  const Graph graph;
  const Store store;
  const Scope scope = way == Way::session ? graph.as_default() : store.as_default();
  random::seed(5);
  std::optional<Session> session;
  const optim::MinimizeOptions options{.clip_norm = 0.5};
  if (way == Way::session) {
    const Tensor x = placeholder(float64, {unknown, 3, 3, 2});
    const Operation step = optimizer.minimize(loss_of(x, synchronized), options);
    session.emplace(graph).initialize_remaining();
    for (const Tensor& batch : batches) {
      session->run(step, {{x, batch}});
    }
  } else {
    const auto step = [&](const Tensor& x) {
      Tape tape;
      optimizer.minimize(tape, loss_of(x, synchronized), options);
    };
    const auto traced = trace(step);
    for (const Tensor& batch : batches) {
      way == Way::traced ? traced(batch) : step(batch);
    }
  }
  std::map<std::string, Tensor> values;
  for (const Variable& variable : global_variables()) {
    values.emplace(variable.name(), session ? session->run(variable) : variable.read());
  }
  return values;
}

}  // namespace

TEST_CASE_METHOD(OnRanks, "ranks train as one process does on the whole batch", "[ranks]") {
  const Way way = GENERATE(Way::eager, Way::traced, Way::session);
  const DataParallelOptions options{.bucket_bytes = GENERATE(1, 200, 1 << 20)};
  Tensors wholes;
  Tensors shares;
  for (int i = 0; i < 4; ++i) {
    shares.push_back(own(wholes.emplace_back(noise({8, 3, 3, 2}))));
  }
  const auto compare = [&](const auto& plain, const auto& parallel) {
    const auto wanted = trained(way, plain(), wholes, false);
    const auto got = trained(way, parallel(), shares, true);
    REQUIRE(got.size() == wanted.size());
    for (const auto& [name, value] : wanted) {
      INFO(name);
      CHECK(near(got.at(name), value, 1e-6));
      CHECK(same(broadcast(got.at(name).to(cpu())), got.at(name).to(cpu())));
    }
  };
  const auto adam = [] { return optim::Adam({.learning_rate = 0.05}); };
  compare(adam, [&] { return DataParallel(adam(), options); });
  const auto wrapped = [] {
    return optim::LossScaled(optim::Accumulated(optim::SGD({.learning_rate = 0.1}), 2));
  };
  compare(wrapped, [&] { return DataParallel(wrapped(), options); });
}

TEST_CASE_METHOD(OnRanks, "a bucket leaves before the backward pass has ended", "[ranks]") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor loss = sum(nn::dense(nn::dense(placeholder(float32, {2, 3}), 4), 5));
  DataParallel(optim::SGD(), {.bucket_bytes = 1}).compute_gradients(loss);
  std::string order;
  for (const Operation& node : graph.operations()) {
    const std::string type = node.type();
    order += type == "AllReduce"          ? "s"
             : type == "AwaitCollectives" ? "w"
             : type.ends_with("MatMul")   ? "m"
                                          : "";
  }
  CHECK(order == (ranks == 1 ? "mmmmm" : "mmsmmssmswwww"));
}

TEST_CASE_METHOD(OnRanks, "given gradients are averaged, after rank 0's values are taken once",
                 "[ranks]") {
  const bool is_traced = GENERATE(false, true);
  const Variable w(full({2}, me + 1.F));
  const Variable half(full({1}, me + 1.F, float16));
  const Variable frozen(tensor(me + 1.F), {.trainable = false});
  DataParallel sgd(optim::SGD({.learning_rate = 1}));
  const auto step = [&](const Tensor& g) {
    sgd.apply_gradients({{g, w}, {cast(g(Slice{0, 1}), float16), half}});
  };
  const auto traced = trace(step);
  const Tensor gradient = full({2}, 2.F * me).to(device);
  is_traced ? traced(gradient) : step(gradient);
  CHECK(near(w, full({2}, 2.F - ranks)));
  CHECK(near(half, tensor({2.F - ranks})));
  CHECK(near(frozen, 1));

  w.assign(full({2}, 1.F * me));
  is_traced ? traced(gradient) : step(gradient);
  CHECK(near(w, full({2}, me + 1.F - ranks)));
  broadcast_variables();
  CHECK(near(w, full({2}, 1.F - ranks)));

  CHECK(refuses([] { optim::LossScaled{DataParallel(optim::SGD())}; }, "DataParallel(LossScaled"));
  CHECK(refuses([] { DataParallel(optim::SGD(), {.bucket_bytes = 0}); }, "bucket_bytes"));
}

TEST_CASE_METHOD(OnRanks, "a rank's own change to averaged gradients is averaged too", "[ranks]") {
  const Variable w(tensor(0.F));
  DataParallel sgd(optim::SGD({.learning_rate = 1}));
  Tape tape;
  std::vector<optim::Gradient> gradients = sgd.compute_gradients(tape, w * 2 * me);
  CHECK(near(gradients[0].gradient, ranks - 1));
  gradients[0].gradient += 2 * me;
  sgd.apply_gradients(gradients);
  CHECK(near(w, 2 - 2 * ranks));
}

TEST_CASE_METHOD(OnRanks, "accumulated steps can share one exchange", "[ranks]") {
  const Variable w(tensor(0.F));
  optim::Accumulated sgd(DataParallel(optim::SGD({.learning_rate = 1})), 2);
  const auto step = trace([&](const Tensor& x) {
    Tape tape;
    sgd.minimize(tape, w * x);
  });
  step(tensor(4.F * me));
  step(tensor(2.F));
  CHECK(near(w, -ranks));
}

TEST_CASE_METHOD(OnRanks, "a checkpoint from inside a round holds all the ranks' gradients",
                 "[ranks]") {
  const int mode = GENERATE(0, 1, 2);
  INFO("eager, traced or in a session: " << mode);
  const Folder folder;
  const auto letters =
      distributed::broadcast(tensor(std::vector<std::uint8_t>(folder.path().native().begin(),
                                                              folder.path().native().end())))
          .to_vector<std::uint8_t>();
  const std::filesystem::path shared = std::string(letters.begin(), letters.end());

  const Graph graph;
  const Scope recording = mode == 2 ? graph.as_default() : store.as_default();
  const Session session(graph);
  const Variable w(tensor(0.F), {.name = "w"});
  const Variable table(zeros({8}), {.name = "table"});
  optim::Accumulated sgd(DataParallel(optim::SGD({.learning_rate = 1})), 3);
  const auto minimize = [&] {
    Tape tape;
    return sgd.minimize(tape, w * 6 * me + sum(gather(table, tensor({me}))) * 3 * ranks);
  };
  std::function<void()> step = minimize;
  if (mode == 1) step = trace(step);
  if (mode == 2) {
    step = [&, train = minimize()] { session.run(train); };
    session.initialize_remaining();
  }
  const auto ends_round = [&] {
    step();
    const auto value = [&](const Variable& x) { return mode == 2 ? session.run(x) : x.read(); };
    CHECK(near(value(w), -3 * (ranks - 1)));
    CHECK(near(value(table), cast(arange(8) < ranks, float32) * -3));
  };
  step();
  step();
  const Saver saver;
  distributed::on_first_rank(
      [&] { mode == 2 ? saver.save(session, shared / "model") : saver.save(shared / "model"); });
  ends_round();
  mode == 2 ? saver.restore(session, shared) : saver.restore(shared);
  ends_round();
  distributed::barrier();
}

TEST_CASE_METHOD(OnRanks, "the mean of sparse gradients is sparse", "[ranks]") {
  const Variable table(zeros({1000, 2}).to(device));
  Tape tape;
  const Tensor loss = sum(gather(table, full({me + 1}, me)));
  const auto rows =
      sparse_rows(DataParallel(optim::SGD()).compute_gradients(tape, loss)[0].gradient);
  REQUIRE(rows);
  const SparseRows merged = merge_repeats(rows.value_or(SparseRows()));
  CHECK(near(merged.indices, arange(ranks)));
  CHECK(near(merged.values(Slice{}, 0), arange(1.0, ranks + 1.0) / ranks));
}

TEST_CASE_METHOD(OnRanks, "ranks with different models are told which variables differ",
                 "[.several]") {
  const Variable w(ones({me == 0 ? 2 : 3}), {.name = "w"});
  Tape tape;
  CHECK(refuses([&] { DataParallel(optim::SGD()).minimize(tape, sum(w)); }, "gradients of w[3]"));
  CHECK(near(w, ones_like(w)));
}

TEST_CASE_METHOD(OnRanks, "synchronized batch norm takes uneven batches, and empty ones",
                 "[ranks]") {
  const Tensor whole = cast(noise({ranks * (ranks + 1) / 2 + 1, 2, 1, 3}) + 1000, float32);
  // Rank 0 has nothing, unless it is alone.
  const Slice mine =
      me == ranks - 1 ? Slice{me * (me - 1) / 2} : Slice{me * (me - 1) / 2, me * (me + 1) / 2};
  nn::BatchNorm shared({.momentum = 0, .synchronized = true, .name = "shared"});
  nn::BatchNorm alone({.momentum = 0, .name = "alone"});
  CHECK(near(shared(whole(mine).to(device), true), alone(whole, true)(mine), 1e-3));
  shared(whole(Slice{0, 0}).to(device), true);
  CHECK(near(shared(whole.to(device), false), alone(whole, false), 1e-3));
  CHECK(refuses([] { nn::BatchNorm({.virtual_batch_size = 2, .synchronized = true}); },
                "synchronized"));
}

TEST_CASE_METHOD(OnRanks, "metrics over shards add up to those of the whole", "[ranks]") {
  const metrics::Mean average;
  for (const data::Element& element : data::Dataset::range(11).shard(ranks, me)) {
    average.update(square(element[0]));
  }
  for (int i = 0; i < 2; ++i) {
    CHECK(near(average.result_of_all_ranks(), 35));
  }
}

TEST_CASE_METHOD(OnRanks, "ranks with their own seeds share out one shuffle", "[ranks]") {
  random::seed(me);
  const data::Dataset share = data::Dataset::range(24).shuffle(24).shard(ranks, me).batch(24);
  const Tensor epochs[] = {all_gather(data::Iterator(share).get_next()[0]),
                           all_gather((*share.begin())[0])};
  for (const Tensor& epoch : epochs) CHECK(near(sort(epoch), arange(24)));
  CHECK_FALSE(same(epochs[0], epochs[1]));
}

TEST_CASE("shards deal the elements out in turn") {
  const auto shard = [](std::int64_t index, bool drops) {
    std::vector<int> numbers;
    for (const data::Element& element : data::Dataset::range(7).shard(3, index, {drops})) {
      numbers.push_back(element[0].item<int>());
    }
    return numbers;
  };
  CHECK(shard(0, false) == std::vector{0, 3, 6});
  CHECK(shard(0, true) == std::vector{0, 3});
  CHECK(shard(2, false) == std::vector{2, 5});
  CHECK(refuses([&] { shard(3, false); }, "no shard 3 among 3"));
}

TEST_CASE("a backward pass tells of each gradient once it is whole") {
  const Variable first(tensor(2.F));
  const Variable last(tensor(3.F));
  const Variable unused(tensor(4.F));
  Tape tape;
  const Tensor early = square(first);
  const Tensor y = early * last + first;
  std::vector<std::pair<std::size_t, double>> told;
  tape.gradients(y, {first, unused, last},
                 {.on_gradient = [&](std::size_t index, const Tensor& gradient) {
                   told.emplace_back(index, number(gradient));
                 }});
  CHECK(told == decltype(told){{2, 4}, {0, 13}});
}

}  // namespace reel::test
