#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/tape.hpp>
#include <reel/trackable.hpp>
#include <reel/variable.hpp>

namespace reel::detail {
struct OptimizerState;
struct VariableRecipe;
}  // namespace reel::detail

#pragma GCC visibility push(default)
namespace reel::distributed {
class DataParallel;
}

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
  /// What `schedule` gives at each step.
  static Rate computed(const std::function<Tensor()>& schedule);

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
  /// If given, the gradients are scaled down to at most this global norm. With an `Accumulated`, it
  /// is their mean that is, at the step that ends a round.
  std::optional<double> clip_norm{};
};

/// Steps variables along their gradients: at once in eager code, and when the returned operation
/// runs in a graph. State is made on a variable's first step, under TensorFlow's names.
///
/// A step is atomic, so threads can share an optimizer. One that ends in an error, such as a lack
/// of memory or an interrupt, changes no weight and none of its state. The state of a 16-bit
/// variable is float32, and its slot "rounding" keeps what steps leave below its last digit. A
/// variable that is not trainable is never stepped.
class Optimizer : public Trackable {
 public:
  virtual ~Optimizer() = default;

  /// One step on `loss`, with gradients from `tape`. A loss that is not a scalar is summed.
  Operation minimize(Tape& tape, const Tensor& loss, const MinimizeOptions& options = {});

  /// One step on a loss that was recorded in a graph. The step also runs the batch-norm updates of
  /// the layers that the loss depends on, and joins `keys::train_op`.
  Operation minimize(const Tensor& loss, const MinimizeOptions& options = {});

  /// The first half of `minimize`: each variable with its gradient, which may be undefined.
  std::vector<Gradient> compute_gradients(Tape& tape, const Tensor& loss,
                                          const MinimizeOptions& options = {});
  /// The same for a loss that was recorded in a graph.
  std::vector<Gradient> compute_gradients(const Tensor& loss, const MinimizeOptions& options = {});

  /// One step with the given gradients. At least one must be defined. In a graph, it runs the
  /// batch-norm updates of the layers that they depend on.
  Operation apply_gradients(const std::vector<Gradient>& gradients,
                            const Variable& global_step = {});

  /// Makes the state for these variables now, not on their first step, as a saver with a list
  /// needs.
  virtual void build(const std::vector<Variable>& /*variables*/) {}

  /// All of the optimizer's own state, in the order it was made.
  std::vector<Variable> variables() const;

  /// The state called `name` of `variable`, such as Adam's "m"; undefined if there is none.
  Variable slot(const Variable& variable, std::string_view name) const;

  /// The names of its slots, sorted.
  std::vector<std::string> slot_names() const;

  /// Puts all of that state back as it started. The variables that it steps stay as they are.
  Operation reset() const;

 protected:
  /// `name` is that of its slot variables and its operations.
  explicit Optimizer(std::string name);
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates the variables, whose gradients are all defined, and returns what was recorded.
  virtual std::vector<Operation> update(const std::vector<Gradient>& gradients) = 0;

  /// The factor by which the backward pass is scaled; by default that of a wrapped optimizer, or
  /// else undefined.
  virtual Tensor loss_scale() { return inner_ ? inner_->loss_scale() : Tensor(); }

  /// A slot, which is made and filled with `initial` on first use. The variables of one weight are
  /// numbered in that order: "w/Adam", "w/Adam_1". It is float32 for a 16-bit weight.
  const Variable& make_slot(const Variable& variable, std::string_view name, double initial = 0);

  /// Replaces a weight, and then its slots, in `state`, given the gradient. All are float32 or
  /// wider.
  using Formula = std::function<void(std::vector<Tensor>& state, const Tensor& gradient)>;

  /// Updates each variable and its `slots` by an elementwise `formula`. For a sparse gradient it is
  /// given only the rows that are touched.
  std::vector<Operation> update_by(const std::vector<Gradient>& gradients,
                                   const std::vector<std::string>& slots,
                                   const Formula& formula) const;

  /// Makes `inner` a part of this one: it is saved, listed and reset with it.
  void wrap(std::shared_ptr<Optimizer> inner);

  /// The optimizer that was wrapped.
  Optimizer& inner() const { return *inner_; }

  /// Makes state that belongs to no one variable.
  Variable add_state(std::string_view name, const Tensor& initial_value);

 private:
  friend class distributed::DataParallel;
  friend class Accumulated;
  friend class Adam;
  friend class LAMB;
  friend class LossScaled;

  // Gives the gradient of the loss for each variable.
  using BackwardPass = std::function<std::vector<Tensor>(const GradientOptions&)>;

  // Runs the backward pass of `minimize` or `compute_gradients`, before any clipping.
  virtual std::vector<Tensor> run_backward(const BackwardPass& pass, const GradientOptions& options,
                                           const std::vector<Variable>& variables);

  // What `apply_gradients` steps with, given these, which are all defined.
  virtual std::vector<Gradient> take_given(std::vector<Gradient> gradients) { return gradients; }

  // Whether its steps hold collectives, so that all ranks must take the same ones.
  virtual bool joins_ranks() const { return inner_ && inner_->joins_ranks(); }

  // Whether the innermost optimizer gets the mean of several gradients, which is what to clip.
  virtual bool accumulates() const { return inner_ && inner_->accumulates(); }

  // A weight as float32 or wider, and its update from such a value: the whole, or if `rows` is
  // defined only those. A 16-bit weight counts with what earlier steps could not round into it.
  Tensor wide_weight(const Variable& variable, const Tensor& rows = {}) const;
  void set_weight(const Variable& variable, const Tensor& value, std::vector<Operation>& updates,
                  const Tensor& rows = {}) const;
  const Variable& rounding_of(const Variable& variable) const;

  // Makes state and lists it, or does neither. `track_it` is the last that can fail.
  Variable make_state(detail::VariableRecipe recipe, detail::OptimizerState about,
                      const std::function<void(const Variable&)>& track_it);

  // `suffix` ends the name of a slot that a checkpoint need not have.
  const Variable& add_slot(const Variable& variable, std::string_view name, double initial,
                           std::string_view suffix);

  // Leaves a limit to the innermost optimizer.
  void defer_clipping(std::optional<double> limit);

  // Makes state that lists some rows of `variable`, at first those that `first` gives.
  Variable make_row_list(const Variable& variable, const std::function<Tensor()>& first);

  // Adds the state that a step of `stepped` may read and then write.
  void list_state(const std::vector<Variable>& stepped, std::vector<Tensor>& handles) const;

  std::vector<Gradient> gradients_by(const BackwardPass& backward, const Tensor& loss,
                                     const std::vector<Variable>& variables,
                                     const MinimizeOptions& options);
  Operation step(const std::vector<Gradient>& gradients, const Variable& global_step,
                 std::vector<Operation> also);

  std::string name_;
  int number_;  // among those of its kind
  std::vector<Variable> state_;
  std::vector<Variable> shared_state_;    // all that is not a slot
  std::vector<std::uint64_t> built_for_;  // the ids of the latest step's variables
  std::shared_ptr<Optimizer> inner_;
  // If it accumulates and its `compute_gradients` was called: whether no step has followed yet.
  std::optional<bool> awaits_step_;
  std::optional<double> clip_norm_;  // left to it by an optimizer around it that accumulates
  // By the weight's id and the slot's name: the weight and the slot.
  std::map<std::pair<std::uint64_t, std::string>, std::pair<Variable, Variable>> slots_;
};

}  // namespace reel::optim
#pragma GCC visibility pop
