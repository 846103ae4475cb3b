// RNN, GRU and LSTM, as loops over time.
#include "trace/formats/onnx/import/rules/shared.hpp"

#include "base/ascii.hpp"

namespace reel::detail::onnx {
namespace {

using Activation = std::function<Tensor(const Tensor&)>;

// Each takes the next of the listed alphas and betas only if it has a use for one.
std::vector<Activation> activations_of(const Op& op, const std::vector<std::string>& usual,
                                       int directions) {
  std::vector<std::string> names = op.texts("activations");
  for (int i = 0; i < directions && names.size() < usual.size() * directions; ++i) {
    if (names.size() % usual.size() != 0) fail<BadGraph>("it has {} activations", names.size());
    names.insert(names.end(), usual.begin(), usual.end());
  }
  std::vector<float> lists[] = {op.reals("activation_alpha"), op.reals("activation_beta")};
  const auto next = [&](int list, float otherwise) {
    if (lists[list].empty()) return otherwise;
    const float first = lists[list].front();
    lists[list].erase(lists[list].begin());
    return first;
  };
  const auto called = [&](const std::string& name) -> Activation {
    if (name == "sigmoid") return [](const Tensor& x) { return sigmoid(x); };
    if (name == "tanh") return [](const Tensor& x) { return tanh(x); };
    if (name == "relu") return [](const Tensor& x) { return relu(x); };
    if (name == "softplus") return [](const Tensor& x) { return softplus(x); };
    if (name == "softsign") return softsign;
    if (name == "leakyrelu")
      return [a = next(0, 0.01F)](const Tensor& x) { return leaky_relu(x, a); };
    if (name == "thresholdedrelu")
      return [a = next(0, 1)](const Tensor& x) { return where(x >= a, x, 0); };
    if (name == "elu")
      return [a = next(0, 1)](const Tensor& x) { return where(x > 0, x, a * elu(x)); };
    if (name == "affine")
      return [a = next(0, 1), b = next(1, 0)](const Tensor& x) { return a * x + b; };
    if (name == "scaledtanh")
      return [a = next(0, 1), b = next(1, 1)](const Tensor& x) { return a * tanh(b * x); };
    if (name != "hardsigmoid") fail<Unimplemented>("its activation is {:?}", name);
    return
        [a = next(0, 0.2F), b = next(1, 0.5F)](const Tensor& x) { return clip(a * x + b, 0, 1); };
  };
  std::vector<Activation> functions;
  functions.reserve(names.size());
  for (const std::string& name : names) functions.push_back(called(lower_case(name)));
  return functions;
}

using State = std::vector<Tensor>;  // the output, and an LSTM's cell

// One direction of a node.
class Cell {
 public:
  Cell(const Op& op, int direction, std::span<const Activation> activations)
      : op_(op), activations_(activations), weights_(op[2](direction)) {
    if (op.find("clip") != nullptr) limit_ = op.real("clip");
    if (op.has(3)) biases_ = split(op[3](direction), 2);
    if (op.has(7)) peepholes_ = split(op[7](direction), 3);
    resets_last_ = op.flag("linear_before_reset");
    couples_gates_ = op.flag("input_forget");
  }

  // The part of the gates that does not depend on the state, for all steps at once.
  Tensor from_inputs(const Tensor& x, const Tensor& weights) const {
    Tensor product = matmul(x, weights, {.transpose_b = true});
    if (biases_.empty()) return product;
    return product + (resets_last_ ? biases_[0] : biases_[0] + biases_[1]);
  }

  State step(const State& state, const Tensor& given) const {
    if (op_.is("GRU")) return {gated(state[0], given)};
    const Tensor sums = given + from_state(state[0], weights_);
    return state.size() == 1 ? State{activate(0, sums)} : remembered(state[1], split(sums, 4, -1));
  }

 private:
  static Tensor from_state(const Tensor& h, const Tensor& weights) {
    return matmul(h, weights, {.transpose_b = true});
  }

  Tensor activate(int which, const Tensor& x) const {
    return activations_[which](limit_ ? clip(x, -*limit_, *limit_) : x);
  }

  // The gates are update, reset and candidate.
  Tensor gated(const Tensor& h, const Tensor& given) const {
    const std::vector<Tensor> inputs = split(given, 3, -1);
    std::vector<Tensor> own = resets_last_ ? std::vector<Tensor>() : split(weights_, 3);
    if (resets_last_) {
      const Tensor product = from_state(h, weights_);
      own = split(biases_.empty() ? product : product + biases_[1], 3, -1);
    }
    const auto gate = [&](int i) {
      return activate(0, inputs[i] + (resets_last_ ? own[i] : from_state(h, own[i])));
    };
    const Tensor update = gate(0);
    const Tensor reset = gate(1);
    const Tensor candidate =
        activate(1, inputs[2] + (resets_last_ ? reset * own[2] : from_state(reset * h, own[2])));
    return (1 - update) * candidate + update * h;
  }

  // The gates are input, output, forget and candidate.
  State remembered(const Tensor& cell, const std::vector<Tensor>& sums) const {
    const auto gate = [&](int i, const Tensor& seen) {
      return activate(0, peepholes_.empty() ? sums[i] : sums[i] + peepholes_[i] * seen);
    };
    const Tensor input = gate(0, cell);
    const Tensor next =
        (couples_gates_ ? 1 - input : gate(2, cell)) * cell + input * activate(1, sums[3]);
    return {gate(1, next) * activations_[2](next), next};
  }

  const Op& op_;
  std::span<const Activation> activations_;
  Tensor weights_;
  std::vector<Tensor> biases_;  // for the input, and for the state
  std::vector<Tensor> peepholes_;
  std::optional<double> limit_;
  bool resets_last_;
  bool couples_gates_;
};

// The last state, and the outputs of all steps. Past an item's length its state stays, and its
// outputs are zeros.
std::pair<State, Tensor> unrolled(const Cell& cell, const Tensor& inputs, const Tensor& lengths,
                                  const State& first, bool reverse) {
  Flat rows{{inputs}, {}, {}};
  if (lengths.defined()) {
    rows.tensors.push_back(with_trailing_axes(arange(extent_of(inputs, 0)), 2) <
                           expand_dims(cast(lengths, int64), 1));
  }
  const auto step = [&](const State& state, const std::vector<Tensor>& row) {
    State next = cell.step(state, row[0]);
    const Tensor output = row.size() > 1 ? where(row[1], next[0], 0) : next[0];
    for (std::size_t i = 0; i < next.size(); ++i) {
      next[i] =
          assumed(row.size() > 1 ? where(row[1], next[i], state[i]) : next[i], first[i].shape());
    }
    return std::pair(Flat{next, {}, {}}, Flat{{output}, {}, {}});
  };
  auto [last, outputs] = sweep_rows("the steps", step, rows, {first, {}, {}}, reverse);
  return {std::move(last), reshape(outputs[0], joined({extent_of(inputs, 0), shape_of(first[0])}))};
}

Values recurrent(const Op& op) {
  const int direction = op.choice("direction", "forward reverse bidirectional");
  const int directions = direction == 2 ? 2 : 1;
  const bool batch_first = op.flag("layout");
  const auto time_first = [&](const Tensor& x) {
    return batch_first ? transpose(x, {1, 0, 2}) : x;
  };
  const Tensor x = time_first(with_rank(op[0], 3));
  require_shape(op[1], {directions, unknown, unknown}, "the input's weights");
  require_shape(op[2], {directions, unknown, op.integer("hidden_size", unknown)},
                "the state's weights");
  const std::vector<std::string> usual = op.is("RNN") ? std::vector<std::string>{"tanh"}
                                         : op.is("GRU")
                                             ? std::vector<std::string>{"sigmoid", "tanh"}
                                             : std::vector<std::string>{"sigmoid", "tanh", "tanh"};
  const std::vector<Activation> activations = activations_of(op, usual, directions);
  const Tensor sizes = joined({extent_of(x, 1), extent_of(op[2], 2)});

  std::vector<std::vector<Tensor>> results(usual.size() == 3 ? 3 : 2);  // by output, then direction
  for (int each = 0; each < directions; ++each) {
    State first;
    for (int i = 5; i < 4 + std::ssize(results); ++i) {
      first.push_back(op.has(i) ? with_shape(time_first(op[i])(each), sizes, "the first state")
                                : zeros(sizes, x.dtype()));
    }
    const Cell cell(op, each, std::span(activations).subspan(each * usual.size()));
    const auto [last, outputs] = unrolled(cell, cell.from_inputs(x, op[1](each)), op.optional(4),
                                          first, direction == 1 || each == 1);
    results[0].push_back(outputs);
    for (std::size_t i = 0; i < last.size(); ++i) results[i + 1].push_back(last[i]);
  }
  const Tensor outputs = stack(results[0], 1);
  Values values{batch_first ? transpose(outputs, {2, 0, 1, 3}) : outputs};
  for (std::size_t i = 1; i < results.size(); ++i)
    values.emplace_back(time_first(stack(results[i])));
  return values;
}

constexpr Rule recurrent_table[] = {{"GRU LSTM RNN", recurrent}};

}  // namespace

std::span<const Rule> recurrent_rules() { return recurrent_table; }

}  // namespace reel::detail::onnx
