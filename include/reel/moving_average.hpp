#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <reel/trackable.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::optim {

/// Options of a MovingAverage.
struct MovingAverageOptions {
  double decay = 0.999;  ///< The share of an average that each update keeps.
  /// Correct the average of a tensor for having started at zero.
  bool zero_debias = false;
  /// If defined, a count n of updates. The decay is then at most (1 + n) / (10 + n).
  Variable updates{};
  std::string name = "ExponentialMovingAverage";  ///< The last part of its variables' names.
};

/// Keeps exponential moving averages: average -= (1 - decay) * (average - value). Each is a global
/// variable that is not trainable, and is made on first use, whatever the scope's `reuse`. The
/// average of a 16-bit value is float32. An update of variables' averages is atomic.
class MovingAverage : public Trackable {
 public:
  /// It has no averages yet.
  explicit MovingAverage(MovingAverageOptions options = {});

  /// Updates the averages of `variables`, by default the trainable ones. That of "w" is called
  /// "w/ExponentialMovingAverage", and starts where w does. The variables join
  /// `keys::moving_average_variables`.
  Operation apply(const std::optional<std::vector<Variable>>& variables = {});

  /// Updates the average of a tensor, which starts at zero, and returns it in the tensor's type. It
  /// is called "NAME/ExponentialMovingAverage", under the current variable scope.
  Tensor apply(std::string_view name, const Tensor& value);

  /// The average of a variable; undefined before `apply`.
  Variable average(const Variable& variable) const;
  /// That of a tensor, by the name that `apply` had.
  Variable average(std::string_view name) const;

  /// For `SaverOptions::renamed`: restores `averaged` from their averages, and the other global
  /// variables as they are. By default those are the trainable ones and all that have an average.
  std::map<std::string, Variable> variables_to_restore(
      const std::optional<std::vector<Variable>>& averaged = {}) const;

 private:
  struct OfTensor {
    Variable average;
    Variable biased{};
    Variable steps{};
  };

  OfTensor state_for(std::string_view name, const Tensor& value);
  Tensor decay(DType dtype) const;
  Tensor change(const Variable& average, const Tensor& value) const;

  MovingAverageOptions options_;
  std::map<std::uint64_t, Variable> of_variables_;
  std::map<std::string, OfTensor, std::less<>> of_tensors_;
};

}  // namespace reel::optim
#pragma GCC visibility pop
