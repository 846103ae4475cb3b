#pragma once

#include <reel/attention.hpp>

#include "core/primitive.hpp"

namespace reel::detail {

struct AttentionAttributes;

// `attention`, with the key of the draw for its dropout, if it has any.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const AttentionOptions& options, const Tensor& random_key);

// Parts of its decomposition, in the type that it is computed in.
Tensor scale_of_scores(const Tensor& query, const AttentionAttributes& how);
// Keys or values, with each head repeated for the query heads that share it.
Tensor for_each_query_head(const Tensor& x, const AttentionAttributes& how);
// Which keys each query sees; undefined if it sees all. Of `scores` only the shape counts.
Tensor visible_keys(Inputs in, const AttentionAttributes& how, const Tensor& scores);

}  // namespace reel::detail
