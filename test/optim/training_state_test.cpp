// What optimizers, averages and batch norms keep between steps.
#include <future>

#include "support/support.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE("a 16-bit weight has float32 state, and steps as a float32 one does") {
  const DType narrow = GENERATE(float16, bfloat16);
  const auto check = [&](const auto& make) {
    Tensors ends;
    for (const DType dtype : {narrow, float32}) {
      const Variable w(zeros({2}, dtype));
      auto optimizer = make();
      // Its square is zero in float16.
      const Tensor slope = cast(tensor({0x1p-14F, -0x1p-14F}), dtype);
      for (int i = 0; i < 12; ++i) optimizer.apply_gradients({{slope, w}});
      for (const std::string& name : optimizer.slot_names()) {
        CHECK(optimizer.slot(w, name).dtype() == float32);
      }
      ends.push_back(cast(w, float32));
    }
    CHECK(near(ends[0] / ends[1], ones({2}), 0.03));
  };
  using namespace optim;
  check([] { return Momentum({1}); });
  check([] { return RMSProp({.learning_rate = 0.1, .decay = 0}); });
  check([] { return Adagrad({0.1, 1e-12}); });
  check([] { return Adadelta({100}); });
  check([] { return AdamW({0.1}); });
  check([] { return LAMB({0.1}); });
  check([] { return Accumulated(Adam({0.1}), 3); });
}

TEST_CASE("steps that are too small for a 16-bit weight add up") {
  const bool sparse = GENERATE(false, true);
  const auto check = [&](optim::Optimizer&& optimizer, double wanted) {
    const Variable w(full({2, 1}, 4, bfloat16));
    for (int i = 0; i < 200; ++i) {
      Tape tape;
      optimizer.minimize(tape, sparse ? gather(w, tensor({1})) : w.read()(1));
    }
    CHECK(near(w, tensor({{4.}, {wanted}}), 5e-3));
    // What was left of the old value does not move a new one.
    w.assign(zeros_like(w));
    optimizer.reset();
    optimizer.apply_gradients({{zeros_like(w), w}});
    CHECK(near(w, zeros({2, 1}), 0));
  };
  check(optim::SGD({0.002}), 3.6);
  check(optim::Momentum({0.002, 0}), 3.6);
  check(optim::Adam({0.003}), 3.4);
}

TEST_CASE("the threshold of a 16-bit kernel's mask keeps moving") {
  const InStore opened;
  const VariableScope scope("net", {.custom_getter = nn::masked});
  nn::dense(ones({1, 32}, bfloat16), 32);
  for (int i = 0; i < 700; ++i) {
    nn::update_masks(tensor(i), {.final = 0.8, .end = 10, .every = 1, .decay = 0.99});
  }
  CHECK(near(mean(cast(get_collection<Variable>(keys::masks)[0], float32)), 0.2, 0.01));
}

TEST_CASE("padding in the memory of an attention layer reaches no gradient") {
  nn::MultiHeadAttention attend(2);
  const Tensor memory = concat({noise({1, 2, 4}), full({1, 1, 4}, nan, float64)}, 1);
  Tape tape;
  const Tensor y = attend(noise({1, 2, 4}), {.memory = memory, .mask = arange(3) < 2});
  CHECK(isfinite(global_norm(tape.gradients(y, attend.variables()))).item<bool>());
}

TEST_CASE("the limit of one accumulated call does not clip gradients from elsewhere") {
  const Variable w(tensor(0.F));
  optim::Accumulated sgd(optim::SGD({1}), 1);
  Tape tape;
  sgd.apply_gradients(sgd.compute_gradients(tape, w * 9, {.clip_norm = 2}));
  sgd.apply_gradients({{tensor(5.F), w}});
  CHECK(near(w, -7));
}

TEST_CASE("the average of a 16-bit value takes steps that its type could not") {
  const Variable w(full({2}, 8, bfloat16));
  optim::MovingAverage averages({.decay = 0.9995});
  averages.apply({{w}});
  w.assign(full({2}, 9, bfloat16));
  Tensor of_tensor;
  for (int i = 0; i < 400; ++i) {
    averages.apply({{w}});
    of_tensor = averages.apply("seen", w);
  }
  const double moved = 1 - std::pow(0.9995, 400);
  CHECK(near(averages.average(w), full({2}, 8 + moved), 1e-4));
  CHECK(of_tensor.dtype() == bfloat16);
  CHECK(near(of_tensor, full({2}, 9 * moved), 1e-2));
}

TEST_CASE("batch norm keeps float32 statistics of 16-bit inputs, in each of its forms") {
  const Tensor x = cast(cast(noise({8, 3, 2}, -900, 900), float16), float32);
  for (const nn::BatchNormOptions& options : std::vector<nn::BatchNormOptions>{
           {}, {.axes = {1}}, {.scale = false}, {.virtual_batch_size = 4}}) {
    nn::BatchNorm wide(options);
    nn::BatchNorm narrow(options);
    for (const bool training : {true, true, false}) {
      const Tensor y = narrow(cast(x, float16), training);
      CHECK(y.dtype() == float16);
      CHECK(near(y, wide(x, training), 2e-3));
    }
    CHECK(near(narrow.variables().back(), wide.variables().back()));
  }
}

TEST_CASE("a batch that overflows leaves batch norm's statistics alone") {
  nn::BatchNorm norm({.momentum = 0.5});
  norm(tensor({{2.F, inf, 3e38F}, {6.F, 0.F, -3e38F}}), true);
  CHECK(near(norm.variables()[2], tensor({2, 0, 0})));
  CHECK(near(norm.variables()[3], tensor({2.5, 1., 1.})));
}

TEST_CASE("centered RMSProp stays finite once the gradient has settled") {
  const Variable w(zeros({200}));
  const Tensor slope = noise({200}, 0.5, 40, float32);
  optim::RMSProp optimizer({.decay = 0.6, .centered = true});
  for (int i = 0; i < 80; ++i) optimizer.apply_gradients({{slope, w}});
  CHECK(all(isfinite(w)).item<bool>());
}

TEST_CASE("a frozen variable is not stepped, and is not in the norm that is clipped") {
  const Variable frozen(tensor(2.F), {.name = "frozen", .trainable = false});
  const Variable w(tensor(50.F));
  optim::SGD sgd({1});
  Tape tape;
  tape.watch(frozen);
  sgd.minimize(tape, frozen * w, {.clip_norm = 1});
  CHECK(near(frozen, 2));
  CHECK(near(w, 49));
  CHECK(refuses([&] { sgd.apply_gradients({{tensor(1.F), frozen}}); }, "not trainable"));
}

TEST_CASE("accumulation takes the steps of one larger batch") {
  const bool traced = GENERATE(false, true);
  // Each half of a batch has a head of its own. One more is not used at all.
  const auto train = [&](optim::Optimizer&& optimizer, bool in_halves) {
    const Variable table(reshape(arange(12.), {6, 2}));
    const std::vector heads{Variable(ones({2})), Variable(ones({2})), Variable(ones({2}))};
    const auto loss = [&](const Tensor& ids, int head) {
      return sum(square(gather(table, ids)) * heads[head]);
    };
    const auto half = [&](const Tensor& ids, int head) {
      Tape tape;
      optimizer.minimize(tape, loss(ids, head), {.clip_norm = 3});
    };
    const auto replay = trace(half);
    optimizer.build({table, heads[0], heads[1], heads[2]});
    for (const int last : {1, 0, 0}) {
      const Tensors ids{tensor({last, 5}), tensor({5, 2 + last})};
      for (int k = 0; in_halves && k < 2; ++k) {
        traced ? replay(ids[k], k * last) : half(ids[k], k * last);
      }
      if (in_halves) continue;
      Tape tape;
      optimizer.minimize(tape, (loss(ids[0], 0) + loss(ids[1], last)) / 2, {.clip_norm = 3});
    }
    return concat({table, stack({heads.begin(), heads.end()})});
  };
  using namespace optim;
  CHECK(near(train(Accumulated(Momentum({0.1}), 2), true), train(Momentum({0.1}), false)));
  CHECK(near(train(LossScaled(Accumulated(AdamW({0.1}), 2)), true), train(AdamW({0.1}), false)));
}

TEST_CASE("the rows of a partitioned or widened table have a sparse gradient") {
  const Tensor ids = tensor({{6, 0}, {3, 6}});
  const Tensor all = reshape(arange(28.), {7, 4});
  for (const VariableScopeOptions& options : std::vector<VariableScopeOptions>{
           {.partitioner = Partitioner{.parts = 3}},
           {.partitioner = Partitioner{.parts = 2, .axis = 1}},
           {.custom_getter = nn::float32_weights},
           {.partitioner = Partitioner{.parts = 2}, .custom_getter = nn::float32_weights}}) {
    const InStore opened;
    const VariableScope scope("net", options);
    const Variable table = get_variable("table", {7, 4}, {float16, init::constant(all)});
    CHECK(near(trace([&](const Tensor& rows) { return gather(table, rows); })(ids),
               gather(all, ids)));
    CHECK(refuses([&] { gather(table, tensor({7})); }, "index 7 is out of range"));
    Tape tape;
    optim::SGD sgd({1});
    const auto gradients = sgd.compute_gradients(tape, sum(gather(table, ids)));
    for (const optim::Gradient& each : gradients) CHECK(sparse_rows(each.gradient).has_value());
    sgd.apply_gradients(gradients);
    CHECK(near(table, all - tensor({1.F, 0.F, 0.F, 1.F, 0.F, 0.F, 2.F})(Slice{}, newaxis)));
  }
}

TEST_CASE("state that another thread makes joins the store of its weight") {
  const InStore opened;
  const Variable w(tensor(1.F), {.name = "w"});
  optim::LossScaled optimizer{optim::Adam()};
  optim::MovingAverage averages;
  std::async(std::launch::async, [&] {
    Tape tape;
    optimizer.minimize(tape, w * w);
    averages.apply({{w}});
  }).get();
  CHECK(global_variables().size() == 1 + optimizer.variables().size() + 1);
}

}  // namespace reel::test
