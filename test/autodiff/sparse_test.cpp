#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE("a gather's gradient is held as its rows, on any number of threads") {
  for (const int count : {1, 3}) {
    const Threads threads(count);
    const Tensor slope =
        grad([](const Tensor& x) { return gather(x, tensor({0, 0, 2})); })(ones({3, 40'000}));
    const SparseRows rows = sparse_rows(slope).value_or(SparseRows{});
    CHECK(near(rows.indices, tensor({0, 0, 2})));
    CHECK(near(merge_repeats(rows).values(Slice{}, -1), tensor({2, 1})));
    CHECK(same(slope, broadcast_to(tensor({{2.F}, {0.F}, {1.F}}), {3, 40'000})));
  }
  CHECK_FALSE(sparse_rows(ones({2})).has_value());
}

TEST_CASE_METHOD(InGraph,
                 "the global norm merges a sparse gradient's repeats, and skips absent ones") {
  const Tensor table = constant(ones({3, 1}));
  const Tensor slope = gradients(gather(table, tensor({0, 0, 2})), {table})[0];
  CHECK(near(session.run(slope), tensor({{2}, {0}, {1}})));
  CHECK(near(session.run(global_norm({slope})), 2.236068));
  CHECK(sparse_rows(clip_by_global_norm({slope}, 1).tensors[0]).has_value());

  const ClippedTensors clipped = clip_by_global_norm({tensor({3.F}), {}, tensor({4.F})}, 1);
  CHECK(near(clipped.norm, 5));
  CHECK(near(concat({clipped.tensors[0], clipped.tensors[2]}), tensor({0.6, 0.8})));
  CHECK_FALSE(clipped.tensors[1].defined());
}

// No memory could hold this table's dense gradient.
TEST_CASE("lookups in one table add up without making its gradient dense") {
  const auto lookups = [](const Tensor& table, const Tensor& ids) {
    return gather(table, ids) + 2 * gather(table, ids + 1);
  };
  const auto norm_of_slope = [&](const Tensor& ids) {
    const Tensor table = broadcast_to(ones({4}), {std::int64_t{1} << 42, 4});
    return clip_by_global_norm({grad(lookups)(table, ids)}, 1).norm;
  };
  CHECK(near(norm_of_slope(tensor({5})), 4.472136));
  CHECK(near(trace(norm_of_slope)(tensor({5})), 4.472136));
}

TEST_CASE("an embedding's step changes its rows in place, eagerly and replayed") {
  const Variable table(zeros({1000, 2}));
  optim::SGD sgd({.learning_rate = 0.5});
  const auto step = [&](const Tensor& tokens) {
    Tape tape;
    Tensor loss = sum(gather(table, tokens));
    sgd.minimize(tape, loss);
    return loss;
  };
  const auto address = [&] {
    const Tensor value = table;
    return value.data<float>().data();
  };
  step(tensor({1}));
  const float* before = address();
  step(tensor({1, 3, 3}));
  trace(step)(tensor({0, 3}));
  CHECK(address() == before);
  CHECK(near(table.read()(Slice{0, 5}, 1), tensor({-0.5, -1., 0., -1.5, 0.})));
}

TEST_CASE(
    "a table with a dense use too gets a dense gradient, and a sparse one serves as any tensor") {
  const Tensor x = tensor({1.F, 2.F, 3.F});
  CHECK(near(grad([](const Tensor& t) { return sum(gather(t, tensor({2}))) + sum(square(t)); })(x),
             tensor({2, 4, 7})));
  const Tensor slope = grad([](const Tensor& t) { return gather(t, tensor({2})); })(x);
  CHECK(to_string(slope) == to_string(tensor({0.F, 0.F, 1.F})));
  CHECK(slope.data<float>()[2] == 1);
  CHECK(near(Variable(slope).read(), tensor({0, 0, 1})));
  CHECK(near(trace([](const Tensor& t) { return t + 1; })(slope), tensor({1, 1, 2})));
  const Folder folder;
  CHECK(near(CheckpointReader(save_checkpoint(folder / "m", {{"g", slope}})).read("g"), slope));
}

TEST_CASE_METHOD(InGraph, "a sparse gradient that is fed replaces its rows") {
  const Variable w(ones({3}));
  const Tensor ids = placeholder(int32, {1});
  const Tensor slope = gradients(w.read()(ids), {w})[0];
  CHECK(sparse_rows(slope).has_value());
  const Operation step = optim::SGD({.learning_rate = 1}).apply_gradients({{slope, w}});
  session.run(w.initializer());
  CHECK(near(session.run({global_norm({slope}), step}, {{slope, tensor({0, 3, 4})}})[0], 5));
  CHECK(near(session.run(w), tensor({1, -2, -3})));
}

TEST_CASE("a sparse gradient can be watched") {
  const Tensor slope = grad([](const Tensor& t) { return gather(t, tensor({1})); })(ones({2}));
  Tape tape;
  tape.watch(slope);
  CHECK(near(tape.gradient(global_norm({slope}), slope), tensor({0, 1})));
}

TEST_CASE("an entry that a stitch overwrites gets no gradient") {
  const auto stitched = [](const Tensor& x) {
    return stitch({tensor({0, 1, 2}), tensor({1})}, {x, tensor({9.F})});
  };
  const auto [value, slope] = value_and_grad(stitched)(tensor({1.F, 2.F, 3.F}));
  CHECK(near(value, tensor({1, 9, 3})));
  CHECK(near(slope, tensor({1, 0, 1})));
}

}  // namespace reel::test
