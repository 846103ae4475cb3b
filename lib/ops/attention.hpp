#pragma once

#include <reel/attention.hpp>

namespace reel::detail {

// `attention`, with the key of the draw for its dropout, if it has any.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const AttentionOptions& options, const Tensor& random_key);

}  // namespace reel::detail
