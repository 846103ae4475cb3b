#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <reel/layer.hpp>
#include <reel/math.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

/// The state of a cell, each part [batch, size]. An LSTM's is c and then h.
using CellState = std::vector<Tensor>;

/// What a cell or a whole run gives.
struct CellResult {
  Tensor output;    ///< [batch, size] for a step, and [batch, time, size] for a run.
  CellState state;  ///< The last.
};

/// One step of a recurrent network. To make your own, give `state_sizes` and `step`.
class Cell : public Layer {
 public:
  virtual ~Cell() = default;

  /// Takes a step on `x`, which is [batch, features].
  CellResult operator()(const Tensor& x, const CellState& state);

  /// The size of each part of the state.
  virtual std::vector<std::int64_t> state_sizes() const = 0;

  /// That of the output; by default, that of the state's last part.
  virtual std::int64_t output_size() const { return state_sizes().back(); }

  /// Zeros, for a batch whose size is a number or an integer scalar.
  CellState zero_state(Operand batch, DType dtype = float32) const;

 protected:
  Cell() = default;
  Cell(Cell&&) = default;
  Cell& operator=(Cell&&) = default;

  /// The step itself, on inputs whose shapes were checked.
  virtual CellResult step(const Tensor& x, const CellState& state) = 0;
};

/// Options of an RNNCell or a GRUCell.
struct CellOptions {
  /// Of the candidate state.
  Activation activation =
      scoped_or(&CellOptions::activation, [](const Tensor& x) { return tanh(x); });
  /// By default the variable scope's, else Glorot uniform.
  Initializer kernel_initializer = scoped_or(&CellOptions::kernel_initializer, {});
  /// Its scope; by default "basic_rnn_cell" or "gru_cell", which is not numbered.
  std::string name{};
};

/// h = activation([x, h] kernel + bias).
class RNNCell : public Cell {
 public:
  /// A cell of `units` units.
  explicit RNNCell(std::int64_t units, CellOptions options = {});

  std::vector<std::int64_t> state_sizes() const override;

 private:
  CellResult step(const Tensor& x, const CellState& state) override;

  std::int64_t units_;
  CellOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// A gated recurrent unit, with "gates/kernel" and "gates/bias" (reset, then update; the bias
/// starts at 1), "candidate/kernel" and "candidate/bias". The reset is applied before the product.
class GRUCell : public Cell {
 public:
  /// A cell of `units` units.
  explicit GRUCell(std::int64_t units, CellOptions options = {});

  std::vector<std::int64_t> state_sizes() const override;

 private:
  CellResult step(const Tensor& x, const CellState& state) override;

  std::int64_t units_;
  CellOptions options_;
  Variable gates_kernel_;
  Variable gates_bias_;
  Variable kernel_;
  Variable bias_;
};

/// Options of an LSTMCell.
struct LSTMOptions {
  /// Added to the forget gate, and not stored.
  double forget_bias = scoped_or(&LSTMOptions::forget_bias, 1);
  /// The gates see c, through "w_f_diag", "w_i_diag" and "w_o_diag".
  bool peepholes = scoped_or(&LSTMOptions::peepholes, false);
  /// The greatest size of c.
  std::optional<double> cell_clip = scoped_or(&LSTMOptions::cell_clip, {});
  /// The size of h, through "projection/kernel".
  std::optional<std::int64_t> projection = scoped_or(&LSTMOptions::projection, {});
  /// Of the candidate state.
  Activation activation =
      scoped_or(&LSTMOptions::activation, [](const Tensor& x) { return tanh(x); });
  /// By default the variable scope's, else Glorot uniform.
  Initializer kernel_initializer = scoped_or(&LSTMOptions::kernel_initializer, {});
  /// Its scope; by default "lstm_cell", which is not numbered.
  std::string name{};
};

/// Long short-term memory. Its "kernel" has the rows of x first, and the columns of the input gate,
/// the candidate, the forget gate and the output gate.
class LSTMCell : public Cell {
 public:
  /// A cell of `units` units.
  explicit LSTMCell(std::int64_t units, LSTMOptions options = {});

  std::vector<std::int64_t> state_sizes() const override;

 private:
  CellResult step(const Tensor& x, const CellState& state) override;

  std::int64_t units_;
  LSTMOptions options_;
  Variable kernel_;
  Variable bias_;
  std::vector<Variable> peepholes_;
  Variable projection_;
};

/// Cells of which each takes the output of the one before. Its state is all of theirs, in order,
/// and their scopes are "multi_rnn_cell/cell_0" and so on.
class MultiCell : public Cell {
 public:
  /// `MultiCell(LSTMCell(8), GRUCell(4))`. It takes the cells over.
  template <std::derived_from<Cell>... Cells>
  explicit MultiCell(Cells... cells) : cells_{std::make_shared<Cells>(std::move(cells))...} {}
  /// Appends a cell, before the first step.
  template <std::derived_from<Cell> Next>
  void add(Next cell) {
    cells_.push_back(std::make_shared<Next>(std::move(cell)));
  }

  std::vector<std::int64_t> state_sizes() const override;
  std::int64_t output_size() const override;

 private:
  CellResult step(const Tensor& x, const CellState& state) override;

  std::vector<std::shared_ptr<Cell>> cells_;
};

/// Options of `dynamic_rnn`.
struct RNNOptions {
  /// The length of each row. Past it the input is ignored, outputs are zero, and the state stays.
  Tensor lengths{};
  CellState initial_state{};  ///< By default zeros, of the input's type.
  std::string name = "rnn";   ///< The variable scope.
};

/// Runs `cell` along `inputs`, which are [batch, time, features], in one loop.
CellResult dynamic_rnn(Cell& cell, const Tensor& inputs, const RNNOptions& options = {});

/// What a run in both directions gives.
struct BidirectionalResult {
  Tensor output;             ///< The forward outputs, and then the backward ones, on the last axis.
  CellState forward_state;   ///< After each row's last step.
  CellState backward_state;  ///< After its first.
};

/// Options of `bidirectional_rnn`.
struct BidirectionalOptions {
  Tensor lengths{};  ///< As for `dynamic_rnn`. The backward cell starts at each row's own end.
  CellState forward_state{};               ///< The initial one; by default zeros.
  CellState backward_state{};              ///< Likewise.
  std::string name = "bidirectional_rnn";  ///< The variable scope, with "fw" and "bw" in it.
};

/// Runs one cell forward and another backward. To stack such layers, call it on each output in
/// turn, in the variable scopes "cell_0", "cell_1", ...
BidirectionalResult bidirectional_rnn(Cell& forward, Cell& backward, const Tensor& inputs,
                                      const BidirectionalOptions& options = {});

}  // namespace reel::nn
#pragma GCC visibility pop
