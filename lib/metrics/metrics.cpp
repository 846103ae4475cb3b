#include <reel/metrics.hpp>

#include <algorithm>

#include <reel/assertions.hpp>
#include <reel/collection.hpp>
#include <reel/cumulative.hpp>
#include <reel/distributed.hpp>
#include <reel/matrices.hpp>
#include <reel/scope.hpp>
#include <reel/segments.hpp>
#include <reel/sorting.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"

namespace reel::metrics {

using namespace detail;

namespace {

// The weight of each of the examples.
Tensor weights_for(const Tensor& examples, const Tensor& weights) {
  return broadcast_to(weights.defined() ? cast(weights, float64) : tensor(1, float64),
                      shape_of(examples));
}

Tensor weighted(const Tensor& values, const Tensor& weights) {
  const Tensor each = weights_for(values, weights);
  return cast(where(each != 0, values, 0), float64) * each;
}

std::vector<Tensor> total_and_count(const Tensor& values, const Tensor& weights) {
  return {sum(weighted(values, weights)), sum(weights_for(values, weights))};
}

// Broadcasting a column of labels against a row of predictions would give a plausible number.
Tensor labels_for(const Tensor& predictions, const Tensor& labels) {
  return with_shape(labels, shape_of(predictions), "the labels");
}

// `x`, with 0 for the examples that are left out. The others must be from 0 to `most`.
Tensor within(const Tensor& x, double most, const Tensor& weights, std::string_view what) {
  const Tensor kept = cast(where(weights_for(x, weights) != 0, x, 0), float64);
  const ControlDependencies after({assert_that((kept >= 0) & (kept <= most),
                                               fmt::format("{} must be in [0, {}]", what, most))});
  return identity(kept);
}

}  // namespace

Metric::Metric(std::string_view name, std::initializer_list<std::pair<const char*, Shape>> totals) {
  const NameScope scope(name);
  for (const auto& [total, shape] : totals) {
    totals_.emplace_back(
        zeros(shape, float64),
        VariableOptions{total, false, {{keys::local_variables, keys::metric_variables}}});
  }
}

Tensor Metric::result() const { return cast(value_of({totals_.begin(), totals_.end()}), float32); }

Tensor Metric::result_of_all_ranks() const {
  std::vector<Tensor> sums(totals_.size());
  std::ranges::transform(totals_, sums.begin(), [](const Variable& total) {
    return distributed::all_reduce(total, {.name = total.name()});
  });
  return cast(value_of(sums), float32);
}

Operation Metric::reset() const {
  std::vector<Operation> resets(totals_.size());
  std::ranges::transform(totals_, resets.begin(), [](const Variable& total) {
    return total.assign(zeros(total.shape(), float64));
  });
  return group(resets, "reset");
}

Tensor Metric::add(const std::vector<Tensor>& amounts) const {
  if (amounts.size() != totals_.size()) {
    fail("Metric::add: {} totals got {} amounts", totals_.size(), amounts.size());
  }
  const HiddenFromTapes hidden;
  // All amounts are there first, so that a refused batch changes no total.
  std::vector<Tensor> sums = with_dependencies({}, amounts);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i] = totals_[i].assign_add(cast(sums[i], float64));
  }
  return cast(value_of(sums), float32);
}

Tensor Metric::value_of(const std::vector<Tensor>& totals) const {
  return divide_no_nan(totals.at(0), totals.at(1));
}

Mean::Mean(std::string_view name) : Metric(name, {{"total", {}}, {"count", {}}}) {}

Tensor Mean::update(const Tensor& values, const Tensor& weights) const {
  return add(total_and_count(values, weights));
}

Accuracy::Accuracy(std::string_view name) : Metric(name, {{"total", {}}, {"count", {}}}) {}

Tensor Accuracy::update(const Tensor& predictions, const Tensor& labels,
                        const Tensor& weights) const {
  const auto counted = [](const Tensor& x) { return is_integer(x.dtype()) ? cast(x, int64) : x; };
  return add(
      total_and_count(counted(predictions) == counted(labels_for(predictions, labels)), weights));
}

HitRate::HitRate(std::int64_t k, std::string_view name)
    : Metric(name, {{"total", {}}, {"count", {}}}), k_(positive_count(k, "HitRate: k")) {}

Tensor HitRate::update(const Tensor& scores, const Tensor& labels, const Tensor& weights) const {
  return add(total_and_count(
      in_top_k(scores, where(weights_for(labels, weights) != 0, labels, 0), k_), weights));
}

Precision::Precision(std::string_view name)
    : Metric(name, {{"true_positives", {}}, {"predicted", {}}}) {}

Tensor Precision::update(const Tensor& predictions, const Tensor& labels,
                         const Tensor& weights) const {
  return add(total_and_count(cast(labels_for(predictions, labels), boolean),
                             weighted(cast(predictions, boolean), weights)));
}

Recall::Recall(std::string_view name) : Metric(name, {{"true_positives", {}}, {"positives", {}}}) {}

Tensor Recall::update(const Tensor& predictions, const Tensor& labels,
                      const Tensor& weights) const {
  return add(total_and_count(cast(predictions, boolean),
                             weighted(cast(labels_for(predictions, labels), boolean), weights)));
}

AUC::AUC(std::int64_t thresholds, std::string_view name)
    : Metric(name, {{"positives", {count_at_least(2, thresholds, "AUC: the thresholds") - 1}},
                    {"negatives", {thresholds - 1}}}) {}

Tensor AUC::update(const Tensor& predictions, const Tensor& labels, const Tensor& weights) const {
  const std::int64_t bins = variables()[0].shape()[0];
  const Tensor bin = cast(
      maximum(ceil(within(predictions, 1, weights, "AUC: the predictions") * bins) - 1, 0), int64);
  const Tensor positive = cast(labels_for(predictions, labels), boolean);
  return add({segment_sum(weighted(positive, weights), bin, bins),
              segment_sum(weighted(~positive, weights), bin, bins)});
}

// The chance that a positive lies in a higher bin than a negative, with half of that for the same.
Tensor AUC::value_of(const std::vector<Tensor>& totals) const {
  const Tensor& positives = totals[0];
  const Tensor& negatives = totals[1];
  return divide_no_nan(sum(positives * (cumsum(negatives) - negatives / 2)),
                       sum(positives) * sum(negatives));
}

MeanIoU::MeanIoU(std::int64_t classes, std::string_view name)
    : Metric(name, {{"total_confusion_matrix",
                     {positive_count(classes, "MeanIoU: the classes"), classes}}}) {}

Tensor MeanIoU::update(const Tensor& predictions, const Tensor& labels,
                       const Tensor& weights) const {
  const std::int64_t classes = variables()[0].shape()[0];
  const auto class_of = [&](const Tensor& x) {
    return cast(within(x, static_cast<double>(classes - 1), weights, "MeanIoU: the classes"),
                int64);
  };
  const Tensor cell = class_of(labels_for(predictions, labels)) * classes + class_of(predictions);
  return add({reshape(segment_sum(weights_for(cell, weights), cell, classes * classes),
                      {classes, classes})});
}

Tensor MeanIoU::value_of(const std::vector<Tensor>& totals) const {
  const Tensor both = diagonal(totals[0]);
  const Tensor either = sum(totals[0], 0) + sum(totals[0], 1) - both;
  return divide_no_nan(sum(divide_no_nan(both, either)), sum(cast(either != 0, float64)));
}

CalibrationError::CalibrationError(std::int64_t bins, std::string_view name)
    : Metric(name,
             {{"excess", {positive_count(bins, "CalibrationError: the bins")}}, {"count", {}}}) {}

Tensor CalibrationError::update(const Tensor& confidences, const Tensor& labels,
                                const Tensor& weights) const {
  const std::int64_t bins = variables()[0].shape()[0];
  const Tensor kept = within(confidences, 1, weights, "CalibrationError: the confidences");
  const Tensor excess =
      within(labels_for(confidences, labels), 1, weights, "CalibrationError: the labels") - kept;
  // In the input's precision, in which 0.7 is on the edge of its bin and not just below.
  const Tensor bin =
      minimum(cast(cast(kept, computed_as(confidences.dtype())) * bins, int64), bins - 1);
  return add(
      {segment_sum(weighted(excess, weights), bin, bins), sum(weights_for(excess, weights))});
}

Tensor CalibrationError::value_of(const std::vector<Tensor>& totals) const {
  return divide_no_nan(sum(abs(totals[0])), totals[1]);
}

}  // namespace reel::metrics
