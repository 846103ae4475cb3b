// The primitives that make summaries. All but the last take a tag and a value.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

struct ImageCountAttributes {
  std::int64_t count;
  bool operator==(const ImageCountAttributes&) const = default;
};

extern const Primitive scalar_summary_op;
extern const Primitive histogram_summary_op;
extern const Primitive image_summary_op;
extern const Primitive tensor_summary_op;  // and TensorBoard's metadata for the value
extern const Primitive merge_summary_op;

}  // namespace reel::detail
