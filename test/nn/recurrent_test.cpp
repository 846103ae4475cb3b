#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

Tensor one_by_one(float value) { return full({1, 1}, value); }

nn::RNNCell halving_cell() { return nn::RNNCell(1, {.kernel_initializer = init::constant(0.5)}); }

// A cell with no bias, whose second input is 1 where the sequence is padding.
struct ClippedCell : nn::Cell {
  explicit ClippedCell(float given) : weight(given) {}

  std::vector<std::int64_t> state_sizes() const override { return {1, 1}; }

  nn::CellResult step(const Tensor& x, const nn::CellState& state) override {
    const auto held = [](const Tensor& value) { return clip(value, -1, 1); };
    const Tensor is_padding = x(Slice{}, Slice{1}) > 0;
    const Tensor logits = weight * (x(Slice{}, Slice{0, 1}) + state[1]);
    const Tensor c = held(held(sigmoid(logits) * state[0]) + held(sigmoid(logits) * tanh(logits)));
    const Tensor m = where(is_padding, state[1], held(sigmoid(logits) * c));
    return {m, {where(is_padding, state[0], c), m}};
  }

  float weight;
};

}  // namespace

TEST_CASE_METHOD(InGraph,
                 "recurrent cells have TensorFlow's variables, and share them when run again") {
  nn::LSTMCell cell(10);
  const Tensor x = placeholder(float32, {4, 30, 100});
  const auto [output, state] = nn::dynamic_rnn(cell, x);
  nn::dynamic_rnn(cell, x);
  CHECK(names_of(global_variables()) == Names{"rnn/lstm_cell/kernel:0", "rnn/lstm_cell/bias:0"});
  CHECK(cell.variables()[0].shape() == Shape{110, 40});
  CHECK(output.shape() == Shape{4, 30, 10});
  CHECK(state.at(1).shape() == Shape{4, 10});
  nn::LSTMCell second(10);
  CHECK(refuses([&] { nn::dynamic_rnn(second, x); }, "rnn/lstm_cell/kernel"));
  CHECK(refuses([&] { nn::dynamic_rnn(cell, ones({1, 2, 3})); }, "built for 100 channels"));

  nn::MultiCell stacked(nn::LSTMCell(4, {.peepholes = true, .projection = 2}), nn::GRUCell(3));
  CHECK(nn::dynamic_rnn(stacked, placeholder(float32, {unknown, unknown, 3})).output.shape() ==
        Shape{unknown, unknown, 3});
  CHECK(stacked.state_sizes() == std::vector<std::int64_t>{4, 2, 3});
  Names listed;
  for (const Variable& variable : stacked.variables()) {
    listed.push_back(variable.name().substr(19) + to_string(variable.shape()));
  }
  CHECK(listed ==
        Names{"cell_0/lstm_cell/kernel:0[5, 16]", "cell_0/lstm_cell/bias:0[16]",
              "cell_0/lstm_cell/w_f_diag:0[4]", "cell_0/lstm_cell/w_i_diag:0[4]",
              "cell_0/lstm_cell/w_o_diag:0[4]", "cell_0/lstm_cell/projection/kernel:0[4, 2]",
              "cell_1/gru_cell/gates/kernel:0[5, 6]", "cell_1/gru_cell/gates/bias:0[6]",
              "cell_1/gru_cell/candidate/kernel:0[5, 3]", "cell_1/gru_cell/candidate/bias:0[3]"});
  CHECK(stacked.variables()[0].name().starts_with("rnn/multi_rnn_cell/"));
}

TEST_CASE_METHOD(InStore, "gates are in TensorFlow's order") {
  const Initializer kernel = init::constant(arange(1, 9, 1, float32) / 10);
  const nn::CellState state{one_by_one(1), one_by_one(0.5)};
  CHECK(near(concat(nn::LSTMCell(1, {.kernel_initializer = kernel})(one_by_one(1), state).state),
             tensor({{1.109977}, {0.554777}})));
  CHECK(near(
      concat(nn::LSTMCell(1, {.cell_clip = 0.5, .kernel_initializer = kernel, .name = "clipped"})(
                 one_by_one(1), state)
                 .state),
      tensor({{0.5}, {0.318849}})));
  nn::GRUCell gru(1);
  gru(one_by_one(1), gru.zero_state(1));
  gru.variables()[0].assign(tensor({{.1, .2}, {.3, .4}}));
  gru.variables()[2].assign(tensor({{.5}, {.6}}));
  CHECK(near(squeeze(gru(one_by_one(1), {one_by_one(0.5)}).output), 0.52473));
  CHECK(refuses([&] { gru(one_by_one(1), state); }, "has 1 parts"));
}

TEST_CASE_METHOD(InStore,
                 "past a row's length, outputs and gradients are zero and the state stays") {
  nn::RNNCell cell = halving_cell();
  const auto run = [&](const Tensor& x, const Tensor& lengths) {
    Tape tape;
    tape.watch(x);
    const auto [output, state] = nn::dynamic_rnn(cell, x, {lengths, {full({3, 1}, 0.2F)}});
    return Tensors{squeeze(output), squeeze(state[0]), squeeze(tape.gradient(output, x))};
  };
  const Tensor x = with_slice(ones({3, 3, 1}), {2}, nan);
  for (const Tensors& got : {run(x, tensor({3, 1, 0})), trace(run)(x, tensor({3, 1, 0}))}) {
    CHECK(near(got[0], tensor({{0.53705, 0.646071, 0.676719}, {0.53705, 0., 0.}, {0., 0., 0.}})));
    CHECK(near(got[1], tensor({0.676719, 0.53705, 0.2})));
    CHECK(near(got[2](0), tensor({0.487518, 0.370245, 0.271026})));
    CHECK(near(got[2](2), zeros({3})));
  }
  CHECK(refuses([&] { run(x, tensor({4, 1, 0})); }, "the lengths must be"));
  CHECK(nn::dynamic_rnn(cell, zeros({2, 0, 1})).output.shape() == Shape{2, 0, 1});
}

TEST_CASE_METHOD(InStore, "the backward direction starts at each row's end") {
  nn::RNNCell forward = halving_cell();
  nn::RNNCell backward = halving_cell();
  const VariableScope layer("prefix/cell_1");
  CHECK(near(nn::bidirectional_rnn(forward, backward, ones({1, 3, 1}), {tensor({2})}).output,
             tensor({{{0.462117, 0.623713}, {0.623713, 0.462117}, {0., 0.}}})));
  CHECK(forward.variables()[0].name() ==
        "prefix/cell_1/bidirectional_rnn/fw/basic_rnn_cell/kernel:0");
  CHECK(backward.variables()[1].name() ==
        "prefix/cell_1/bidirectional_rnn/bw/basic_rnn_cell/bias:0");
}

TEST_CASE("a cell of your own runs like the others") {
  const auto outputs = [](float weight, float padding, float c, float m) {
    ClippedCell cell(weight);
    return squeeze(nn::dynamic_rnn(cell, broadcast_to(tensor({1.F, padding}), {1, 3, 2}),
                                   {.initial_state = {one_by_one(c), one_by_one(m)}})
                       .output);
  };
  CHECK(near(outputs(0, 0, 1, 0), tensor({0.25, 0.125, 0.0625})));
  CHECK(near(outputs(1, 0, 0, 0), tensor({0.407031, 0.803297, 0.85855})));
  CHECK(near(outputs(1, 1, 0, 1), ones({3})));
}

TEST_CASE_METHOD(InStore, "a run in both directions starts from the states that it is given") {
  const nn::LSTMOptions remembering{.forget_bias = 100, .kernel_initializer = init::zeros()};
  nn::LSTMCell forward(1, remembering);
  nn::MultiCell backward{nn::LSTMCell(1, remembering)};
  CHECK(backward.output_size() == 1);
  const Tensor h = zeros({1, 1});
  const nn::BidirectionalResult result =
      nn::bidirectional_rnn(forward, backward, ones({1, 3, 2}),
                            {.forward_state = {h + 2, h}, .backward_state = {h + 3, h}});
  CHECK(near(result.forward_state[0], h + 2));
  CHECK(near(result.backward_state[0], h + 3));
}

}  // namespace reel::test
