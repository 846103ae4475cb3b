#include <reel/recurrent.hpp>

#include <algorithm>

#include "base/settings.hpp"
#include "nn/channels.hpp"

namespace reel::nn {

using namespace detail;

namespace {

std::string_view cell_name(const std::string& given, std::string_view usual) {
  return given.empty() ? usual : given;
}

std::pair<Variable, Variable> gate_variables(const std::string& prefix, const Tensor& x,
                                             const Tensor& h, std::int64_t outputs,
                                             const Initializer& initializer, int bias = 0) {
  return {get_variable(prefix + "kernel", {x.shape()[1] + h.shape()[1], outputs},
                       {x.dtype(), initializer}),
          get_variable(prefix + "bias", {outputs}, {x.dtype(), init::constant(bias)})};
}

Tensor gates_of(const Tensor& x, const Tensor& h, const Variable& kernel, const Variable& bias) {
  require_channels(x, kernel, kernel.shape()[0] - h.shape()[1]);
  return matmul(concat({x, h}, 1), kernel) + bias;
}

Tensor activated(const Activation& activation, const Tensor& x) {
  return activation ? activation(x) : x;
}

}  // namespace

CellResult Cell::operator()(const Tensor& x, const CellState& state) {
  channels_of(x, "a cell");
  require_shape(x, {unknown, unknown}, "a cell's input");
  const std::vector<std::int64_t> sizes = state_sizes();
  if (state.size() != sizes.size()) {
    fail("the cell's state has {} parts, got {}", sizes.size(), state.size());
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    channels_of(state[i], "a cell's state");
    require_shape(state[i], {x.shape()[0], sizes[i]}, "a cell's state");
  }
  return step(x, state);
}

CellState Cell::zero_state(Operand batch, DType dtype) const {
  CellState state;
  for (const std::int64_t size : state_sizes()) {
    state.push_back(zeros(joined({batch, size}), dtype));
  }
  return state;
}

RNNCell::RNNCell(std::int64_t units, CellOptions options)
    : units_(positive_count(units, "RNNCell: the units")), options_(std::move(options)) {}

std::vector<std::int64_t> RNNCell::state_sizes() const { return {units_}; }

CellResult RNNCell::step(const Tensor& x, const CellState& state) {
  const Building building(*this, cell_name(options_.name, "basic_rnn_cell"), "",
                          Builds::on_first_call);
  if (building) {
    std::tie(kernel_, bias_) = gate_variables("", x, state[0], units_, options_.kernel_initializer);
  }
  const Tensor h = activated(options_.activation, gates_of(x, state[0], kernel_, bias_));
  return {h, {h}};
}

GRUCell::GRUCell(std::int64_t units, CellOptions options)
    : units_(positive_count(units, "GRUCell: the units")), options_(std::move(options)) {}

std::vector<std::int64_t> GRUCell::state_sizes() const { return {units_}; }

CellResult GRUCell::step(const Tensor& x, const CellState& state) {
  const Tensor& before = state[0];
  const Building building(*this, cell_name(options_.name, "gru_cell"), "", Builds::on_first_call);
  if (building) {
    std::tie(gates_kernel_, gates_bias_) =
        gate_variables("gates/", x, before, 2 * units_, options_.kernel_initializer, 1);
    std::tie(kernel_, bias_) =
        gate_variables("candidate/", x, before, units_, options_.kernel_initializer);
  }
  const std::vector<Tensor> gates =
      split(sigmoid(gates_of(x, before, gates_kernel_, gates_bias_)), 2, 1);
  const Tensor candidate =
      activated(options_.activation, gates_of(x, gates[0] * before, kernel_, bias_));
  const Tensor h = gates[1] * before + (1 - gates[1]) * candidate;
  return {h, {h}};
}

LSTMCell::LSTMCell(std::int64_t units, LSTMOptions options)
    : units_(positive_count(units, "LSTMCell: the units")), options_(std::move(options)) {
  positive_count(options_.projection.value_or(1), "LSTMCell: the projection");
}

std::vector<std::int64_t> LSTMCell::state_sizes() const {
  return {units_, options_.projection.value_or(units_)};
}

CellResult LSTMCell::step(const Tensor& x, const CellState& state) {
  const Building building(*this, cell_name(options_.name, "lstm_cell"), "", Builds::on_first_call);
  if (building) {
    const GetVariableOptions usual{x.dtype(), options_.kernel_initializer};
    std::tie(kernel_, bias_) =
        gate_variables("", x, state[1], 4 * units_, options_.kernel_initializer);
    if (options_.peepholes) {
      peepholes_ = {get_variable("w_f_diag", {units_}, usual),
                    get_variable("w_i_diag", {units_}, usual),
                    get_variable("w_o_diag", {units_}, usual)};
    }
    if (options_.projection) {
      projection_ = get_variable("projection/kernel", {units_, *options_.projection}, usual);
    }
  }
  const auto gate = [&](const Tensor& logits, int peephole, const Tensor& c) {
    return sigmoid(options_.peepholes ? logits + peepholes_[peephole] * c : logits);
  };
  const std::vector<Tensor> parts = split(gates_of(x, state[1], kernel_, bias_), 4, 1);
  Tensor c = gate(parts[2] + options_.forget_bias, 0, state[0]) * state[0] +
             gate(parts[0], 1, state[0]) * activated(options_.activation, parts[1]);
  if (options_.cell_clip) c = clip(c, -*options_.cell_clip, *options_.cell_clip);
  Tensor h = gate(parts[3], 2, c) * activated(options_.activation, c);
  if (options_.projection) h = matmul(h, projection_);
  return {h, {c, h}};
}

std::vector<std::int64_t> MultiCell::state_sizes() const {
  if (cells_.empty()) fail("MultiCell: there are no cells");
  std::vector<std::int64_t> sizes;
  for (const auto& cell : cells_) std::ranges::copy(cell->state_sizes(), std::back_inserter(sizes));
  return sizes;
}

std::int64_t MultiCell::output_size() const {
  return cells_.empty() ? 0 : cells_.back()->output_size();
}

CellResult MultiCell::step(const Tensor& x, const CellState& state) {
  const Building building(*this, "multi_rnn_cell", "", Builds::on_first_call);
  CellResult all{x, {}};
  for (std::size_t i = 0; i < cells_.size(); ++i) {
    std::optional<VariableScope> scope;
    if (building) scope.emplace(fmt::format("cell_{}", i));
    const auto first = state.begin() + std::ssize(all.state);
    const CellResult own =
        (*cells_[i])(all.output, {first, first + std::ssize(cells_[i]->state_sizes())});
    all.output = own.output;
    std::ranges::copy(own.state, std::back_inserter(all.state));
  }
  return all;
}

}  // namespace reel::nn
