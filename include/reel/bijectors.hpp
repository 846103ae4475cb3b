#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <reel/distributions.hpp>

#pragma GCC visibility push(default)
namespace reel::prob {

/// Where a bijector takes a point.
struct Mapped {
  Tensor value;    ///< The other point.
  Tensor log_det;  ///< The logarithm of the size of the Jacobian's determinant, for each event.
};

/// A function with an inverse. To make your own, give `map_forward` and `map_inverse`.
class Bijector {
 public:
  virtual ~Bijector() = default;

  /// The function.
  Tensor forward(const Tensor& x) const;
  /// Its inverse.
  Tensor inverse(const Tensor& y) const;

  /// The function with its log-determinant, for events of the last `event_rank` axes; by default,
  /// as few as it works on.
  Mapped forward_with_log_det(const Tensor& x, std::optional<int> event_rank = {}) const;
  /// The same for the inverse.
  Mapped inverse_with_log_det(const Tensor& y, std::optional<int> event_rank = {}) const;

  /// How many of the last axes it works on at once.
  int least_event_rank() const { return rank_; }

 protected:
  /// One that works on the last `event_rank` axes.
  explicit Bijector(int event_rank) : rank_(event_rank) {}
  Bijector(const Bijector&) = default;
  Bijector& operator=(const Bijector&) = default;

  /// The function. Its log-determinant need only broadcast to the batch.
  virtual Mapped map_forward(const Tensor& x) const = 0;
  /// Its inverse. At a point that the function never gives, a log-determinant of -inf makes the
  /// density of a `Transformed` 0.
  virtual Mapped map_inverse(const Tensor& y) const = 0;

 private:
  Mapped over_events(Mapped found, std::optional<int> event_rank) const;

  int rank_;
};

/// y = exp(x), which stays above 0 and finite where that underflows or overflows.
class Exp : public Bijector {
 public:
  /// It works on single elements.
  Exp() : Bijector(0) {}

 private:
  Mapped map_forward(const Tensor& x) const override;
  Mapped map_inverse(const Tensor& y) const override;
};

/// y = x * scale + shift, rounded so that the inverse of a point inside (0, 1) or above 0 stays
/// there.
class Affine : public Bijector {
 public:
  /// Both broadcast to x.
  Affine(Parameter shift, Parameter scale);

 private:
  Mapped map_forward(const Tensor& x) const override;
  Mapped map_inverse(const Tensor& y) const override;

  Parameter shift_;
  Parameter scale_;
};

/// Reorders the last axis.
class Permute : public Bijector {
 public:
  /// y[..., i] = x[..., order[i]].
  explicit Permute(const std::vector<std::int64_t>& order);

 private:
  Mapped map_forward(const Tensor& x) const override;
  Mapped map_inverse(const Tensor& y) const override;

  Tensor order_;
};

/// Bijectors, of which the first is applied first.
class Chain : public Bijector {
 public:
  /// It keeps copies of them.
  template <std::derived_from<Bijector>... Steps>
  explicit Chain(Steps... steps) : Chain({std::make_shared<Steps>(std::move(steps))...}, 0) {}

 private:
  Mapped map_forward(const Tensor& x) const override;
  Mapped map_inverse(const Tensor& y) const override;
  Chain(std::vector<std::shared_ptr<const Bijector>> steps, int /*tag*/);

  std::vector<std::shared_ptr<const Bijector>> steps_;
};

/// y = x * exp(log_scale) + shift.
struct ShiftAndLogScale {
  Tensor shift;        ///< For each entry.
  Tensor log_scale{};  ///< Undefined for a shift alone.
};

/// Options of the ready-made networks of flows.
struct FlowNetworkOptions {
  bool shift_only = false;  ///< Give no log-scale, so that the flow keeps volumes.
};

/// Takes the entries that are kept, and the number of the others.
using CouplingNetwork = std::function<ShiftAndLogScale(const Tensor& kept, std::int64_t count)>;

/// Dense relu layers of these widths, in the template "real_nvp_default_template".
CouplingNetwork coupling_network(const std::vector<std::int64_t>& hidden,
                                 const FlowNetworkOptions& options = {});

/// Keeps the first entries of the last axis, and from them shifts and scales the others.
class RealNVP : public Bijector {
 public:
  /// `kept` must be below the size of that axis, which must be known.
  RealNVP(std::int64_t kept, CouplingNetwork network);

 private:
  Mapped map_forward(const Tensor& x) const override;
  Mapped map_inverse(const Tensor& y) const override;
  Mapped coupled(const Tensor& point, bool is_forward) const;

  std::int64_t kept_;
  CouplingNetwork network_;
};

/// Takes all the entries. What it gives for one may depend only on those before it.
using AutoregressiveNetwork = std::function<ShiftAndLogScale(const Tensor&)>;

/// Masked dense relu layers of these widths, each at least the number of entries, in the template
/// "masked_autoregressive_default_template". The log-scale is held to [-5, 3], but not its
/// gradient.
AutoregressiveNetwork autoregressive_network(const std::vector<std::int64_t>& hidden,
                                             const FlowNetworkOptions& options = {});

/// Shifts and scales each entry of the last axis by the results before it. The inverse, and so the
/// density, takes one pass, and the function itself one for each entry.
class MaskedAutoregressiveFlow : public Bijector {
 public:
  /// `MaskedAutoregressiveFlow(autoregressive_network({64, 64}))`.
  explicit MaskedAutoregressiveFlow(AutoregressiveNetwork network);

 private:
  Mapped map_forward(const Tensor& x) const override;
  Mapped map_inverse(const Tensor& y) const override;

  AutoregressiveNetwork network_;
};

/// What a bijector makes of the draws from another distribution.
class Transformed : public Distribution {
 public:
  /// It keeps copies of both.
  template <std::derived_from<Distribution> Base, std::derived_from<Bijector> Map>
  Transformed(Base base, Map bijector)
      : base_(std::make_shared<Base>(std::move(base))),
        bijector_(std::make_shared<Map>(std::move(bijector))) {}

  Shape batch_shape() const override;
  Shape event_shape() const override;
  Tensor log_prob(const Tensor& x) const override;
  bool is_reparameterized() const override;

 private:
  Tensor draw(const Tensor& count, const random::Seed& seed) const override;

  std::shared_ptr<const Distribution> base_;
  std::shared_ptr<const Bijector> bijector_;
};

}  // namespace reel::prob
#pragma GCC visibility pop
