#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::metrics {

/// A number that is worked out from running totals, over any number of batches. The totals are
/// float64 variables such as "mean/total", in `keys::local_variables` and `keys::metric_variables`.
/// Each `update` adds a batch and gives the new result. Its weights broadcast to the examples, and
/// one of 0 leaves an example out, even a NaN. Copies share the totals.
class Metric {
 public:
  virtual ~Metric() = default;

  /// The result so far, as a float32 scalar; 0 before any data.
  Tensor result() const;

  /// The result for what all ranks have added. It is a collective, and changes no total.
  Tensor result_of_all_ranks() const;

  /// Sets the totals to zero, which in a session also initializes them.
  Operation reset() const;

  /// The totals.
  const std::vector<Variable>& variables() const { return totals_; }

 protected:
  /// Makes totals of these names and shapes, in the name scope `name`.
  Metric(std::string_view name, std::initializer_list<std::pair<const char*, Shape>> totals);
  Metric(const Metric&) = default;
  Metric& operator=(const Metric&) = default;

  /// Adds an amount to each total, and gives the new result.
  Tensor add(const std::vector<Tensor>& amounts) const;

  /// The result for these totals. By default it is the first over the second, or 0.
  virtual Tensor value_of(const std::vector<Tensor>& totals) const;

 private:
  std::vector<Variable> totals_;
};

/// The weighted mean.
class Mean final : public Metric {
 public:
  /// With "total" and "count".
  explicit Mean(std::string_view name = "mean");

  /// Adds all the elements.
  Tensor update(const Tensor& values, const Tensor& weights = {}) const;
};

/// The share of predictions that equal their labels.
class Accuracy final : public Metric {
 public:
  /// With "total" and "count".
  explicit Accuracy(std::string_view name = "accuracy");

  /// Both have one shape. Integers may differ in type.
  Tensor update(const Tensor& predictions, const Tensor& labels, const Tensor& weights = {}) const;
};

/// The share of labels that are among the `k` highest scores. A tie counts as a hit, but a score
/// of -inf rules its class out.
class HitRate final : public Metric {
 public:
  /// With "total" and "count".
  explicit HitRate(std::int64_t k, std::string_view name = "hit_rate");

  /// `scores` is [..., classes], and `labels` is [...].
  Tensor update(const Tensor& scores, const Tensor& labels, const Tensor& weights = {}) const;

 private:
  std::int64_t k_;
};

/// The share of positive predictions that are right.
class Precision final : public Metric {
 public:
  /// With "true_positives" and "predicted".
  explicit Precision(std::string_view name = "precision");

  /// Both have one shape, and anything but 0 is positive.
  Tensor update(const Tensor& predictions, const Tensor& labels, const Tensor& weights = {}) const;
};

/// The share of positive labels that are predicted.
class Recall final : public Metric {
 public:
  /// With "true_positives" and "positives".
  explicit Recall(std::string_view name = "recall");

  /// Both have one shape, and anything but 0 is positive.
  Tensor update(const Tensor& predictions, const Tensor& labels, const Tensor& weights = {}) const;
};

/// The area under the ROC curve, by trapezoids between evenly spaced thresholds.
class AUC final : public Metric {
 public:
  /// With "positives" and "negatives", between each two thresholds.
  explicit AUC(std::int64_t thresholds = 200, std::string_view name = "auc");

  /// `predictions` are in [0, 1], and any label but 0 is positive.
  Tensor update(const Tensor& predictions, const Tensor& labels, const Tensor& weights = {}) const;

 private:
  Tensor value_of(const std::vector<Tensor>& totals) const override;
};

/// Intersection over union, averaged over the classes that have occurred.
class MeanIoU final : public Metric {
 public:
  /// With "total_confusion_matrix", which has a row for each label.
  explicit MeanIoU(std::int64_t classes, std::string_view name = "mean_iou");

  /// Both are classes, in one shape.
  Tensor update(const Tensor& predictions, const Tensor& labels, const Tensor& weights = {}) const;

 private:
  Tensor value_of(const std::vector<Tensor>& totals) const override;
};

/// The sum over equal bins of confidence of |labels - confidences|, over the number of examples.
class CalibrationError final : public Metric {
 public:
  /// With "excess" for each bin, and "count".
  explicit CalibrationError(std::int64_t bins = 10, std::string_view name = "calibration_error");

  /// `confidences` are in [0, 1], and `labels` are 0 or 1.
  Tensor update(const Tensor& confidences, const Tensor& labels, const Tensor& weights = {}) const;

 private:
  Tensor value_of(const std::vector<Tensor>& totals) const override;
};

}  // namespace reel::metrics
#pragma GCC visibility pop
