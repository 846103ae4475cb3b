#include "io/summary_ops.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <set>

#include <reel/strings.hpp>

#include "io/png.hpp"
#include "io/schema/reel_events.pb.h"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"

namespace reel::detail {
namespace {

void require_strings(const Tensor& x) {
  if (x.dtype() != DType::string) {
    fail("needs a string tensor, got {}", describe(x));
  }
}

void gives_summary(Inputs in, Specs& out) {
  require_strings(in[0]);
  out.push_back({DType::string, {}});
}

void infer_tagged(Inputs in, Attributes /*attributes*/, Specs& out) {
  require_shape(in[0], {}, "the tag");
  gives_summary(in, out);
}

schema::Summary::Value& add_value(schema::Summary& summary, std::string tag) {
  schema::Summary::Value& value = *summary.add_values();
  value.set_tag(std::move(tag));
  return value;
}

Tensors serialized(const schema::Summary& summary) {
  return {string_tensor(summary.SerializeAsString())};
}

Tensors run_scalar_summary(Inputs in, Attributes /*attributes*/) {
  schema::Summary summary;
  const std::vector<float> numbers = in[1].to_vector<float>();
  for (std::string& tag : strings_of(in[0])) {
    const float number = numbers[summary.values_size()];
    add_value(summary, std::move(tag)).set_number(number);
  }
  return serialized(summary);
}

// TensorFlow's: they grow by a tenth from 1e-12 to 1e20, on both sides of 0.
std::vector<double> bucket_limits() {
  std::vector<double> positive{1e-12};
  while (positive.back() * 1.1 < 1e20) {
    positive.push_back(positive.back() * 1.1);
  }
  positive.push_back(DBL_MAX);
  std::vector<double> limits(positive.size() + 1);
  std::ranges::transform(positive, limits.rbegin() + 1, std::negate());
  limits.insert(limits.end(), positive.begin(), positive.end());
  return limits;
}

Tensors run_histogram_summary(Inputs in, Attributes /*attributes*/) {
  const std::vector<double> limits = bucket_limits();
  std::vector<double> counts(limits.size());
  schema::Summary summary;
  schema::Summary::Histogram& made = *add_value(summary, strings_of(in[0])[0]).mutable_histogram();
  made.set_min(DBL_MAX);
  made.set_max(-DBL_MAX);
  made.set_count(static_cast<double>(in[1].size()));
  for (const double value : in[1].to_vector<double>()) {
    if (!std::isfinite(value)) {
      fail("\"{}\" holds a NaN or an infinity", summary.values(0).tag());
    }
    ++counts[std::upper_bound(limits.begin(), limits.end() - 1, value) - limits.begin()];
    made.set_min(std::min(made.min(), value));
    made.set_max(std::max(made.max(), value));
    made.set_sum(made.sum() + value);
    made.set_sum_squares(made.sum_squares() + value * value);
  }
  // A run of empty buckets is stored as one.
  for (std::size_t i = 0; i < limits.size(); ++i) {
    if (counts[i] == 0 && i + 1 < limits.size() && counts[i + 1] == 0) {
      continue;
    }
    made.add_limits(limits[i]);
    made.add_counts(counts[i]);
  }
  return serialized(summary);
}

void store_image(const Tensor& bytes, schema::Summary::Image& stored) {
  stored.set_height(static_cast<int>(bytes.shape()[0]));
  stored.set_width(static_cast<int>(bytes.shape()[1]));
  stored.set_channels(static_cast<int>(bytes.shape()[2]));
  stored.set_png(png_of(bytes));
}

void infer_image_summary(Inputs in, Attributes attributes, Specs& out) {
  const Shape& shape = in[1].shape();
  require_shape(in[1], {unknown, unknown, unknown, unknown}, "the images");
  if (in[1].dtype() != uint8) {
    require(in[1], Accepts::floats);
  }
  if (shape[1] == 0 || shape[2] == 0 || shape[3] == 0 || shape[3] == 2 || shape[3] > 4) {
    fail("an image needs pixels of 1, 3 or 4 channels, got {}", describe(in[1]));
  }
  if (attributes.as<ImageCountAttributes>().count < 1) {
    fail("the count must be at least 1");
  }
  infer_tagged(in, attributes, out);
}

Tensors run_image_summary(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const std::int64_t count = attributes.as<ImageCountAttributes>().count;
  const std::string tag = strings_of(in[0])[0] + "/image";
  schema::Summary summary;
  for (std::int64_t i = 0; i < std::min(count, in[1].shape()[0]); ++i) {
    store_image(
        as_bytes(in[1](i)),
        *add_value(summary, count == 1 ? tag : fmt::format("{}/{}", tag, i)).mutable_image());
  }
  return serialized(summary);
}

Tensors run_tensor_summary(Inputs in, Attributes /*attributes*/) {
  schema::Summary summary;
  schema::Summary::Value& value = add_value(summary, strings_of(in[0])[0]);
  store_tensor(in[1], *value.mutable_tensor());
  if (!value.mutable_metadata()->ParseFromString(strings_of(in[2])[0])) {
    fail("the metadata is damaged");
  }
  return serialized(summary);
}

Tensors run_merge_summary(Inputs in, Attributes /*attributes*/) {
  schema::Summary summary;
  for (const Input& input : in) {
    for (const std::string& part : strings_of(*input.tensor)) {
      if (!summary.MergeFromString(part)) {
        fail("an input is a string, but not a summary");
      }
    }
  }
  std::set<std::string_view> tags;
  for (const auto& value : summary.values()) {
    if (!value.tag().empty() && !tags.insert(value.tag()).second) {
      fail("the tag \"{}\" occurs twice", value.tag());
    }
  }
  return serialized(summary);
}

}  // namespace

REEL_PRIMITIVE(scalar_summary_op){
    .name = "ScalarSummary",
    .function = "summary::scalar",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require(in[1], Accepts::numbers_or_bools);
          require_shape(in[1], in[0].shape(), "the value");
          gives_summary(in, out);
        },
    .run = run_scalar_summary,
};

REEL_PRIMITIVE(histogram_summary_op){
    .name = "HistogramSummary",
    .function = "summary::histogram",
    .infer =
        [](Inputs in, Attributes none, Specs& out) {
          require(in[1], Accepts::numbers_or_bools);
          infer_tagged(in, none, out);
        },
    .run = run_histogram_summary,
};

REEL_PRIMITIVE(image_summary_op){
    .name = "ImageSummary",
    .function = "summary::image",
    .infer = infer_image_summary,
    .run = run_image_summary,
};

REEL_PRIMITIVE(tensor_summary_op){
    .name = "TensorSummaryV2",
    .function = "summary::text",
    .infer =
        [](Inputs in, Attributes none, Specs& out) {
          require_strings(in[2]);
          require_shape(in[2], {}, "the metadata");
          infer_tagged(in, none, out);
        },
    .run = run_tensor_summary,
};

REEL_PRIMITIVE(merge_summary_op){
    .name = "MergeSummary",
    .function = "summary::merge",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          for (const Input& input : in) {
            require_strings(*input.tensor);
          }
          gives_summary(in, out);
        },
    .run = run_merge_summary,
};

}  // namespace reel::detail
