#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <reel/optimizer.hpp>

#pragma GCC visibility push(default)
namespace reel::optim {

// The formulas and the names of state are TensorFlow's. Given a sparse gradient, all but the kinds
// of Adam change only the rows that it touches.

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

/// Options of Momentum.
struct MomentumOptions {
  Rate learning_rate = 0.01;  ///< The size of a step.
  double momentum = 0.9;      ///< The share of the last step that is kept.
  bool nesterov = false;      ///< Step by g + momentum * a instead.
};

/// a = momentum * a + g; w -= rate * a. Its slot is "momentum".
class Momentum final : public Optimizer {
 public:
  /// `Momentum({.learning_rate = 0.1})`.
  explicit Momentum(MomentumOptions options = {});

  void build(const std::vector<Variable>& variables) override;

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  MomentumOptions options_;
};

/// Options of RMSProp.
struct RMSPropOptions {
  Rate learning_rate = 0.001;  ///< The size of a step.
  double decay = 0.9;          ///< That of the averages.
  double momentum = 0;         ///< The share of the last step that is kept.
  double epsilon = 1e-10;      ///< Added under the root.
  bool centered = false;       ///< Take the square of the average g, mg, from rms.
};

/// s = momentum * s + rate * g / sqrt(rms + epsilon); w -= s, where rms is the average of g^2, and
/// starts at 1. Its slots are "rms", "mg" if it is centered, and "momentum".
class RMSProp final : public Optimizer {
 public:
  /// `RMSProp({.learning_rate = 0.1})`.
  explicit RMSProp(RMSPropOptions options = {});

  void build(const std::vector<Variable>& variables) override;

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  RMSPropOptions options_;
};

/// Options of Adagrad.
struct AdagradOptions {
  Rate learning_rate = 0.01;         ///< The size of a step.
  double initial_accumulator = 0.1;  ///< Where a starts; it must be positive.
};

/// a += g^2; w -= rate * g / sqrt(a). Its slot is "accumulator".
class Adagrad final : public Optimizer {
 public:
  /// `Adagrad({.learning_rate = 0.1})`.
  explicit Adagrad(AdagradOptions options = {});

  void build(const std::vector<Variable>& variables) override;

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  AdagradOptions options_;
};

/// Options of Adadelta.
struct AdadeltaOptions {
  Rate learning_rate = 0.001;  ///< The size of a step.
  double rho = 0.95;           ///< The decay of the averages.
  double epsilon = 1e-8;       ///< Added under both roots.
};

/// Steps by g times the ratio of the root mean squares of earlier steps and of g. Its slots are
/// "accum" and "accum_update".
class Adadelta final : public Optimizer {
 public:
  /// `Adadelta({.learning_rate = 0.1})`.
  explicit Adadelta(AdadeltaOptions options = {});

  void build(const std::vector<Variable>& variables) override;

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  AdadeltaOptions options_;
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
class Adam : public Optimizer {
 public:
  /// `Adam({.learning_rate = 0.001})`. The decays must be in [0, 1).
  explicit Adam(AdamOptions options = {});

  void build(const std::vector<Variable>& variables) override;

 private:
  friend class AdamW;
  friend class LAMB;
  // For a variant, whose slots are called `name`.
  Adam(std::string name, AdamOptions options);

  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;
  // Each weight is first scaled by what `kept` gives for it, if that is defined.
  std::vector<Operation> decay_and_update(const std::vector<Gradient>& gradients,
                                          const std::function<Tensor(const Variable&)>& kept);
  void advance_powers(std::vector<Operation>& updates) const;

  AdamOptions options_;
  Variable beta1_power_;
  Variable beta2_power_;
};

/// How weights are drawn toward zero, apart from their gradients.
struct WeightDecay {
  double factor = 0.01;  ///< The share of a weight that is added to its step, before the rate.
  /// Which variables decay; by default, all.
  std::function<bool(const Variable&)> applies_to{};
};

/// Adam, after w -= rate * factor * w, as in PyTorch. Its slots' variables are called "w/AdamW".
class AdamW final : public Adam {
 public:
  /// `AdamW({.learning_rate = 0.001}, {.factor = 0.1})`.
  explicit AdamW(const AdamOptions& options = {}, WeightDecay decay = {});

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  Rate rate_;
  WeightDecay decay_;
};

/// The step of Adam with weight decay, scaled for each variable to the norm of that variable.
/// Epsilon is always added after the correction for bias.
class LAMB final : public Adam {
 public:
  /// With no decay, unless one is given.
  explicit LAMB(AdamOptions options = {}, WeightDecay decay = {.factor = 0});

 private:
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  WeightDecay decay_;
};

/// Gives another optimizer the mean of each `count` gradients, as of one larger batch: `clip_norm`
/// clips that mean, and sparse gradients stay sparse. A global step still counts each call. Its
/// slot is "sum".
class Accumulated final : public Optimizer {
 public:
  /// `Accumulated(Adam(), 4)`.
  template <std::derived_from<Optimizer> Inner>
  Accumulated(Inner inner, std::int64_t count)
      : Accumulated(std::make_shared<Inner>(std::move(inner)), count) {}

  /// A copy would share the inner optimizer, so it can only be moved.
  Accumulated(Accumulated&&) = default;
  /// Likewise.
  Accumulated& operator=(Accumulated&&) = default;

  void build(const std::vector<Variable>& variables) override;

 private:
  struct Sum {
    Variable weight;
    Variable total;
    Variable rows{};  // those that the round has added to, if its gradients are sparse
    bool is_used = false;
    Tensor gradient{};  // that of one call
  };

  Accumulated(std::shared_ptr<Optimizer> inner, std::int64_t count);

  bool accumulates() const override { return true; }
  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;
  std::vector<Sum> sums_for(const std::vector<Gradient>& gradients);
  void add_to(const Sum& sum, std::vector<Operation>& updates) const;
  Operation offer_to_first_rank(const std::vector<Sum>& sums) const;
  void end_round(const std::vector<Sum>& sums);

  std::int64_t count_;
  Variable held_;
  std::vector<Sum> sums_;
  std::map<const void*, std::size_t> places_;  // in that, by weight
  bool was_recorded_ = false;
};

/// Options of LossScaled.
struct LossScaleOptions {
  double initial = 32768;            ///< The first scale.
  std::int64_t growth_steps = 2000;  ///< It doubles after this many good steps in a row.
};

/// Scales the backward pass up, so that small gradients survive in float16, and its results down
/// again. If any is not finite, it skips the step and halves the scale, though not below 1.
class LossScaled final : public Optimizer {
 public:
  /// `LossScaled(Adam())`.
  template <std::derived_from<Optimizer> Inner>
  explicit LossScaled(Inner inner, const LossScaleOptions& options = {})
      : LossScaled(std::make_shared<Inner>(std::move(inner)), options) {}

  /// A copy would share the inner optimizer, so it can only be moved.
  LossScaled(LossScaled&&) = default;
  /// Likewise.
  LossScaled& operator=(LossScaled&&) = default;

  void build(const std::vector<Variable>& variables) override;

  /// The present scale.
  Tensor loss_scale() override;

 private:
  LossScaled(std::shared_ptr<Optimizer> inner, const LossScaleOptions& options);

  std::vector<Operation> update(const std::vector<Gradient>& gradients) override;

  LossScaleOptions options_;
  Variable scale_;
  Variable good_steps_;
};

}  // namespace reel::optim
#pragma GCC visibility pop
