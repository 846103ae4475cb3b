#pragma once

#include <concepts>
#include <optional>
#include <utility>

#include <reel/arguments.hpp>
#include <reel/random.hpp>
#include <reel/tensor.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::prob {

/// A parameter of a distribution or a bijector: a number, a tensor, or a variable, which is read at
/// each use.
class Parameter {
 public:
  /// An undefined one.
  Parameter() = default;
  /// Follows `variable`. Its `read()` is a snapshot.
  Parameter(Variable variable) : variable_(std::move(variable)) {}
  /// Holds a number, a tensor, or what converts to one. A number takes the other parameter's type.
  template <class T>
    requires(!std::same_as<T, Parameter> && !std::derived_from<T, Variable> &&
             std::convertible_to<const T&, Operand>)
  Parameter(const T& value) : Parameter(Operand(value), 0) {}

  /// Whether it holds anything.
  bool defined() const { return number_ || tensor_.defined() || variable_.defined(); }
  /// That of its value.
  DType dtype() const;
  /// That of its value.
  Shape shape() const;
  /// Its present value.
  Tensor read() const;
  /// The same, so that ops take it.
  operator Tensor() const { return read(); }

 private:
  friend struct detail::Access;
  Parameter(const Operand& given, int /*tag*/);

  std::optional<Scalar> number_;
  Tensor tensor_;
  Variable variable_;
};

/// A batch of distributions. Parameters broadcast against each other, and give the batch's shape.
/// Results have their type, and are worked out in a wider one where digits would be lost. What a
/// kind does not have is Unimplemented.
class Distribution {
 public:
  virtual ~Distribution() = default;

  /// Draws, of shape [count..., batch..., event...].
  Tensor sample(const Sizes& count = {}, const random::Seed& seed = {}) const {
    return draw(count.tensor(), seed);
  }

  /// That of the separate distributions.
  virtual Shape batch_shape() const = 0;
  /// That of one draw from one of them.
  virtual Shape event_shape() const { return {}; }
  /// Whether gradients flow from a sample to the parameters.
  virtual bool is_reparameterized() const { return false; }

  /// The logarithm of the density or mass at `x`, which is -inf outside the support.
  virtual Tensor log_prob(const Tensor& x) const = 0;
  /// The density or mass.
  Tensor prob(const Tensor& x) const;
  /// The probability of at most `x`.
  virtual Tensor cdf(const Tensor& x) const;
  /// In nats.
  virtual Tensor entropy() const;
  /// Of each element.
  virtual Tensor mean() const;
  /// Of each element.
  virtual Tensor variance() const;
  /// The root of that.
  virtual Tensor stddev() const;
  /// The Kullback-Leibler divergence from this to `other`, which must be of the same kind.
  virtual Tensor kl_divergence(const Distribution& other) const;

 protected:
  Distribution() = default;
  Distribution(const Distribution&) = default;
  Distribution& operator=(const Distribution&) = default;

  /// `sample`, with the count as a vector.
  virtual Tensor draw(const Tensor& count, const random::Seed& seed) const = 0;
};

/// Options of a distribution.
struct DistributionOptions {
  bool validate = false;  ///< A parameter out of its range is an error, and not a NaN.
};

/// The normal distribution.
class Normal : public Distribution {
 public:
  /// `scale` is the standard deviation.
  Normal(Parameter mean, Parameter scale, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor cdf(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor stddev() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  struct Values;
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Parameter mean_;
  Parameter scale_;
  DistributionOptions options_;
};

/// Independent normals along the last axis, taken as one vector.
class DiagonalNormal : public Distribution {
 public:
  /// The rank of the parameters must be known.
  DiagonalNormal(Parameter mean, Parameter scale, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Shape event_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor stddev() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Normal each_;
};

/// The gamma distribution. A draw is never 0, so its density is finite.
class Gamma : public Distribution {
 public:
  /// Its mean is concentration / rate.
  Gamma(Parameter concentration, Parameter rate, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor stddev() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  struct Values;
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Parameter concentration_;
  Parameter rate_;
  DistributionOptions options_;
};

/// The beta distribution, on [0, 1]. A draw is never an end, so its density is finite.
class Beta : public Distribution {
 public:
  /// Its mean is a / (a + b).
  Beta(Parameter a, Parameter b, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor stddev() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  struct Values;
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Parameter a_;
  Parameter b_;
  DistributionOptions options_;
};

/// The chances of outcomes: give exactly one of the two.
struct Chances {
  Parameter logits{};  ///< Log-odds, or for classes log-probabilities up to a constant.
  Parameter probs{};   ///< Probabilities.
};

/// An int32 0 or 1. `log_prob` also takes soft labels between the two.
class Bernoulli : public Distribution {
 public:
  /// `Bernoulli({.logits = x})`.
  explicit Bernoulli(Chances chances, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor stddev() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Chances chances_;
  DistributionOptions options_;
};

/// An int32 class. The last axis of the chances has one entry for each.
class Categorical : public Distribution {
 public:
  /// `Categorical({.logits = x / temperature})`.
  explicit Categorical(Chances chances, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor kl_divergence(const Distribution& other) const override;

  /// Those of the classes.
  Tensor probs() const;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Chances chances_;
  DistributionOptions options_;
};

}  // namespace reel::prob
#pragma GCC visibility pop
