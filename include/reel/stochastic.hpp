#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <reel/distributions.hpp>
#include <reel/option_scope.hpp>

#pragma GCC visibility push(default)
namespace reel::keys {
/// The StochasticTensors of a graph, in the order they were made.
inline constexpr char stochastic_tensors[] = "stochastic_tensors";
}  // namespace reel::keys

namespace reel::prob {

/// Which value a StochasticTensor takes. An OptionScope sets it for a whole model.
struct ValueType {
  /// The distribution's mean, and no draw.
  bool mean = scoped_or(&ValueType::mean, false);
  /// This many draws, one after the other along the batch's first axis.
  std::int64_t samples = scoped_or(&ValueType::samples, 1);
};

/// A distribution with one value from it, which serves wherever a tensor does.
class StochasticTensor {
 public:
  /// `baseline` is taken from the losses in `surrogate_loss`, to lessen its variance.
  template <std::derived_from<Distribution> Kind>
  explicit StochasticTensor(Kind distribution, const ValueType& type = {},
                            const Tensor& baseline = {})
      : StochasticTensor(
            std::shared_ptr<const Distribution>(std::make_shared<Kind>(std::move(distribution))),
            type, baseline) {}

  /// Where the value comes from.
  const Distribution& distribution() const { return *distribution_; }
  /// The value.
  const Tensor& value() const { return value_; }
  /// The same.
  operator Tensor() const { return value_; }

  /// What it adds to `surrogate_loss` for the losses that follow from it; undefined if gradients
  /// flow through its value.
  Tensor score_term(const Tensor& downstream) const;

 private:
  StochasticTensor(std::shared_ptr<const Distribution> distribution, const ValueType& type,
                   Tensor baseline);

  std::shared_ptr<const Distribution> distribution_;
  ValueType type_;
  Tensor baseline_;
  Tensor draws_;  // before several are folded into the batch
  Tensor value_;
};

/// The sum of `losses`, each with an entry per example, plus terms that make its gradient that of
/// its expectation. In a graph, a loss counts only for the samples that it depends on, and
/// `samples` is by default the graph's own. In eager code, give them: each counts for every loss.
Tensor surrogate_loss(const std::vector<Tensor>& losses,
                      const std::optional<std::vector<StochasticTensor>>& samples = {});

}  // namespace reel::prob
#pragma GCC visibility pop
