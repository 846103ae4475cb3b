#pragma once

#include <reel/arguments.hpp>
#include <reel/random.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel::prob {

/// A batch of distributions. Parameters broadcast against each other, and give the batch's shape. A
/// variable is read when the distribution is made, so make it in the step that trains it. What a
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

  /// The logarithm of the density or mass at `x`.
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
  Tensor stddev() const;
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
  Normal(Operand mean, Operand scale, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor cdf(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Tensor mean_;
  Tensor scale_;
};

/// Independent normals along the last axis, taken as one vector.
class DiagonalNormal : public Distribution {
 public:
  /// The rank of the parameters must be known.
  DiagonalNormal(Operand mean, Operand scale, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Shape event_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Normal each_;
};

/// The gamma distribution.
class Gamma : public Distribution {
 public:
  /// Its mean is concentration / rate.
  Gamma(Operand concentration, Operand rate, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Tensor concentration_;
  Tensor rate_;
};

/// The beta distribution, on [0, 1].
class Beta : public Distribution {
 public:
  /// Its mean is a / (a + b).
  Beta(Operand a, Operand b, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  bool is_reparameterized() const override { return true; }
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Tensor a_;
  Tensor b_;
};

/// The chances of outcomes: give exactly one of the two.
struct Chances {
  Tensor logits{};  ///< Log-odds, or for classes log-probabilities up to a constant.
  Tensor probs{};   ///< Probabilities.
};

/// An int32 0 or 1.
class Bernoulli : public Distribution {
 public:
  /// `Bernoulli({.logits = x})`.
  explicit Bernoulli(const Chances& chances, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor kl_divergence(const Distribution& other) const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Tensor log_one_;
  Tensor log_zero_;
};

/// An int32 class. The last axis of the chances has one entry for each.
class Categorical : public Distribution {
 public:
  /// `Categorical({.logits = x / temperature})`.
  explicit Categorical(const Chances& chances, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Tensor log_prob(const Tensor& x) const override;
  Tensor entropy() const override;
  Tensor kl_divergence(const Distribution& other) const override;

  /// Those of the classes.
  Tensor probs() const;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  Tensor log_probs_;
};

}  // namespace reel::prob
#pragma GCC visibility pop
