#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/tape.hpp>
#include <reel/trackable.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::optim {

/// A learning rate: a number, or a scalar that can change between steps, traced ones included.
class Rate {
 public:
  /// A fixed rate.
  Rate(double rate);
  /// The variable's value at each step.
  Rate(Variable rate);
  /// A tensor, such as a placeholder.
  Rate(Tensor rate);

  /// The rate now, as a scalar of type `dtype`.
  Tensor operator()(DType dtype) const { return read_(dtype); }

 private:
  std::function<Tensor(DType)> read_;
};

/// A variable with its gradient, which is undefined if there is none.
struct Gradient {
  Tensor gradient;    ///< Of the variable's type and shape.
  Variable variable;  ///< The one to step.
};

/// Options of `minimize`.
struct MinimizeOptions {
  /// By default, the trainable variables that the tape watched or the graph lists.
  std::optional<std::vector<Variable>> variables{};
  /// If defined, each step adds 1 to it.
  Variable global_step{};
};

/// Steps variables along their gradients: at once in eager code, and when the returned operation
/// runs in a graph. State is made on a variable's first step, under TensorFlow's names.
class Optimizer : public Trackable {
 public:
  virtual ~Optimizer() = default;

  /// One step on `loss`, with gradients from `tape`. A loss that is not a scalar is summed.
  Operation minimize(Tape& tape, const Tensor& loss, const MinimizeOptions& options = {});

  /// One step on a loss that was recorded in a graph. The step also runs the batch-norm updates of
  /// the layers that the loss depends on, and joins `keys::train_op`.
  Operation minimize(const Tensor& loss, const MinimizeOptions& options = {});

  /// One step with the given gradients. At least one must be defined.
  Operation apply_gradients(const std::vector<Gradient>& gradients,
                            const Variable& global_step = {});

  /// Makes the state for these variables now, not on their first step, so that a Saver can restore
  /// it.
  virtual void build(const std::vector<Variable>& /*variables*/) {}

  /// All of the optimizer's own state, in the order it was made.
  const std::vector<Variable>& variables() const { return variables_; }

 protected:
  /// `name` is that of its slot variables and its operations.
  explicit Optimizer(std::string name) : name_(std::move(name)) {}
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates the variables, whose gradients are all defined, and returns what was recorded.
  virtual std::vector<Operation> update(const std::vector<Gradient>& gradients) = 0;

  /// The state called `name` of `variable`, made as zeros on first use. Its variables are numbered
  /// in that order: "w/Adam", "w/Adam_1".
  const Variable& slot(const Variable& variable, const std::string& name);

  /// Makes state that belongs to no one variable.
  Variable add_state(const std::string& name, const Tensor& initial_value);

 private:
  Operation step(const std::vector<Gradient>& gradients, const Variable& global_step,
                 std::vector<Operation> also);

  std::string name_;
  std::vector<Variable> variables_;
  std::map<std::pair<std::uint64_t, std::string>, Variable> slots_;
};

/// Options of SGD.
struct SGDOptions {
  Rate learning_rate = 0.01;  ///< The size of a step.
};

/// Gradient descent: w -= rate * g.
class SGD final : public Optimizer {
 public:
  /// `SGD({.learning_rate = 0.1})`.
  explicit SGD(SGDOptions options = {})
      : Optimizer("GradientDescent"), options_(std::move(options)) {}

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  SGDOptions options_;
};

/// Options of Adam.
struct AdamOptions {
  Rate learning_rate = 0.001;  ///< The size of a step.
  double beta1 = 0.9;          ///< The decay of the gradient's average, m.
  double beta2 = 0.999;        ///< The decay of the squared gradient's average, v.
  double epsilon = 1e-8;       ///< Added to the root of v.
  /// Add epsilon after v is corrected for bias, as Kingma and Ba's algorithm and PyTorch do.
  /// TensorFlow adds it before.
  bool epsilon_after_correction = false;
};

/// Adam: w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon). Its state is
/// "beta1_power", "beta2_power", and "w/Adam" (m) and "w/Adam_1" (v) for each variable w.
class Adam final : public Optimizer {
 public:
  /// `Adam({.learning_rate = 0.001})`. The decays must be in [0, 1).
  explicit Adam(AdamOptions options = {});

  void build(const std::vector<Variable>& variables) override;

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  AdamOptions options_;
  Variable beta1_power_;
  Variable beta2_power_;
};

}  // namespace reel::optim
#pragma GCC visibility pop
