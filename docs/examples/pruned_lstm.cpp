// Trains and prunes a stacked bidirectional LSTM on padded sequences.
#include "expect.hpp"

using namespace reel;

namespace {

struct Tagger {
  Tensor operator()(Tensor x, const Tensor& lengths) {
    const VariableScope scope("tagger", {.custom_getter = nn::masked});
    for (int layer = 0; layer < 2; ++layer) {
      const VariableScope own("cell_" + std::to_string(layer));
      x = nn::bidirectional_rnn(cells[2 * layer], cells[2 * layer + 1], x, {.lengths = lengths})
              .output;
    }
    return head(x);
  }

  std::array<nn::LSTMCell, 4> cells{nn::LSTMCell(6), nn::LSTMCell(6), nn::LSTMCell(6),
                                    nn::LSTMCell(6)};
  nn::Dense head{1};
};

Tensor unrolled(nn::Cell& cell, const Tensor& x) {
  nn::CellState state = cell.zero_state(x.shape()[0]);
  std::vector<Tensor> outputs;
  for (const Tensor& row : unstack(x, 1)) {
    const nn::CellResult next = cell(row, state);
    outputs.push_back(next.output);
    state = next.state;
  }
  return stack(outputs, 1);
}

void example() {
  const InteractiveSession session;
  random::seed(1);
  const Tensor batch = random::normal({4, 5, 1}, {.seed = random::key(1)});
  const Tensor lengths = tensor({5, 3, 1, 4});
  const Tensor within = expand_dims(arange(5) < expand_dims(lengths, 1), 2);
  const Tensor x = placeholder_with_default(batch, batch.shape());
  Tagger tagger;
  const Tensor y = tagger(x, lengths);
  const Tensor loss = losses::mean_squared_error(y, cumsum(batch, 1), within);
  bool under_prefix = true;
  for (const Variable& variable : global_variables()) {
    under_prefix &= variable.name().starts_with("tagger/");
  }
  expect(under_prefix, "every variable is under the prefix");

  const Variable memory(zeros({4, 1}), {.trainable = false});
  const Tensor fed_memory = placeholder(float32, {4, 1});
  const Tensor reset = memory.assign(fed_memory);
  const Variable steps = create_global_step();
  const Operation train = group({optim::Adam({0.02}).minimize(loss, {.global_step = steps}),
                                 nn::update_masks(steps, {.end = 50, .every = 2, .decay = 0.5}),
                                 memory.assign(y(Slice{}, 0))});
  session.initialize_remaining();

  const Tensor first_loss = session.run(loss);
  for (int i = 0; i < 150; ++i) session.run(train);
  expect((session.run(loss) < first_loss / 10).item<bool>(), "the loss falls");
  expect(close_to(session.run(loss, {{x, where(within, batch, 99)}}), session.run(loss), 0),
         "padding changes nothing");
  expect(close_to(session.run(mean(get_collection<Variable>(keys::masks)[0])), 0.5, 0.02),
         "half of a kernel is masked");
  expect(!close_to(session.run(memory), 0) &&
             close_to(session.run(reset, {{fed_memory, zeros({4, 1})}}), 0),
         "the memory is read and reset");

  const Tensor difference =
      nn::dynamic_rnn(tagger.cells[0], x).output - unrolled(tagger.cells[0], x);
  expect(close_to(session.run(difference), 0) &&
             close_to(session.run(gradients(difference, {x})[0]), 0),
         "a loop and its unrolled form agree");
}

}  // namespace

int main() { return status_of(example); }
