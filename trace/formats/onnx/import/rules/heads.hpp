// What the attention ops of both domains share.
#pragma once

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {

// [batch, positions, heads * depth] as [batch, heads, positions, depth], and the way back.
Tensor split_heads(const Tensor& x, std::int64_t heads);
Tensor merged_heads(const Tensor& x);

// `x` with each of its heads, which are axis 1, repeated for a run of so many `heads`.
Tensor repeated_heads(const Tensor& x, const Tensor& heads);

// One integer for each item of a batch, to broadcast against the scores.
Tensor for_each_item(const Tensor& numbers);

// A mask or a bias, with `value` for the keys that it is too short for.
Tensor for_all_keys(const Tensor& x, const Tensor& keys, Scalar value);

// How queries are scored. The tensors are optional, and broadcast against the scores.
struct Scoring {
  // The steps on the way to the weights.
  enum class Stage : std::uint8_t { products, capped, biased, weights };

  std::optional<double> scale{};
  double cap = 0;  // if it is positive, tanh keeps the products within it
  Tensor mask{};
  Tensor bias{};
  Tensor sink{};     // the score of one more key, whose value is zero
  Tensor lengths{};  // only so many keys count
  Tensor first{};    // the position of the first query among the keys; by default, 0
  bool causal = false;
  std::int64_t before = -1;  // how many earlier keys a query sees, if it is not negative
  std::int64_t after = -1;   // the same for later ones
  std::optional<Stage> shown{};
};

struct Attended {
  Tensor output;
  Tensor scores;  // at the stage that is shown, if one is
};

// All three have heads. The results have the type of `query`.
Attended attended(const Tensor& query, const Tensor& key, const Tensor& value, const Scoring& how);

// Turns the pairs of `x`, which has heads, by angles that are [batch, positions, pairs].
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved);

// RotaryEmbedding of either domain on input 0, which may have its `heads` merged.
Tensor rotary_embedding(const Op& op, std::int64_t heads, const Tensor& cosines,
                        const Tensor& sines);

}  // namespace reel::detail::onnx
