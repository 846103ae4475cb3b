// The parts of attention on a GPU.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "core/attention.hpp"

namespace reel::detail::gpu {

struct Scoring {
  double scale;
  bool causal;
};

// One call of a flash kernel, which holds no scores. All are seen as [batch, heads, positions,
// depth].
struct AttentionCall {
  std::int64_t scores() const { return log_sums.size * key.shape[2]; }
  bool hides_keys() const { return how.causal || mask; }

  Scoring how{};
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

// By products, in float32 or float64.
void attend_in_pieces(const AttentionArrays& all);
void attention_gradients_in_pieces(const AttentionArrays& all);

// Some whole matrices of queries, or some queries of one, with their part of every array.
struct QueryBand {
  AttentionArrays arrays;
  std::int64_t first_query = 0;  // in each matrix
  std::int64_t first_row = 0;    // among all the queries of the batch
};

// In place: from the row-major products of a band's queries and keys to their weights.
void weigh_scores(const QueryBand& band, const Array& scores);
// The same, and from the gradients of those weights to those of the products. It adds to the
// bias's.
void unweigh_scores(const QueryBand& band, const Array& scores, const Array& slopes);

// Fills a row-major mask, which has one row unless attention is causal.
void mask_from_length(const AttentionArrays& all, const Array& mask);

// Fills row-major `bias` with 0 where `mask` is true, and else with a number so low that it hides a
// key. Its rows may be longer than the mask's. `first_seen` gets the first true column of each row,
// or INT64_MAX.
void bias_from_mask(const Array& mask, const Array& bias, const Array& first_seen);

// Zeroes the results of the queries that see no key. `first_seen` broadcasts against the log sums.
void clear_blind_queries(const AttentionCall& call, const Array& first_seen);

// Cuts arrays of matrices along their leading axes into pieces that have at most `most` scores, or
// else one matrix. The first array is a query, and each of its matrices has `each` scores. Axes of
// extent 1 are repeated.
void for_each_piece(const std::vector<Array>& arrays, std::int64_t each, std::int64_t most,
                    FunctionRef<void(std::span<const Array>)> visit);

}  // namespace reel::detail::gpu
