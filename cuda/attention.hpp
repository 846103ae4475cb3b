// The parts of attention on a GPU.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/function_ref.hpp"
#include "core/op_attributes.hpp"

namespace reel::detail::gpu {

// One call of FlashAttention or its gradient. All are seen as [batch, heads, positions, depth].
struct AttentionCall {
  std::int64_t scores() const { return log_sums.size * key.shape[2]; }
  bool hides_keys() const { return how.causal || mask; }

  AttentionAttributes how;
  Array query;
  Array key;
  Array value;
  std::optional<Array> mask;  // repeated to [batch, heads, queries, keys]
  Array y;
  Array log_sums;  // row-major, with a depth of 1
  Array dy{};
  Array d_query{};
  Array d_key{};
  Array d_value{};
};

// False if cuDNN refuses. The results then hold anything.
bool attend_by_cudnn(const AttentionCall& call);
bool attention_gradients_by_cudnn(const AttentionCall& call);

// By reel's own kernels, which take a block for each query or key.
void attend_by_rows(const AttentionCall& call);
void attention_gradients_by_rows(const AttentionCall& call);

// cuDNN multiplies what is hidden by zero. These do a head again by rows if that has made a NaN.
void mend_attention(const AttentionCall& call);
void mend_attention_gradients(const AttentionCall& call);

// Zeroes the rows of row-major `weights` whose row of `dy` is zero, and with them any NaN.
void clear_unused_weights(const Array& weights, const Array& dy);

// Fills row-major `bias` with 0 where `mask` is true, and else with a number so low that it hides a
// key. Its rows may be longer than the mask's. `first_seen` gets the first true column of each row,
// or INT64_MAX.
void bias_from_mask(const Array& mask, const Array& bias, const Array& first_seen);

// Zeroes the results of the queries that see no key. `first_seen` broadcasts against the log sums.
void clear_blind_queries(const AttentionCall& call, const Array& first_seen);

// In place, on the scores of the queries from `first` on: scales them, and hides later keys.
void scale_and_hide_later(const Array& scores, double scale, std::int64_t first);

// Cuts arrays of matrices along their leading axes into pieces that have at most `most` scores, or
// else one matrix. The first array is a query, and each of its matrices has `each` scores. Axes of
// extent 1 are repeated.
void for_each_piece(const std::vector<Array>& arrays, std::int64_t each, std::int64_t most,
                    FunctionRef<void(std::span<const Array>)> visit);

}  // namespace reel::detail::gpu
