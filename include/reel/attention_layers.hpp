#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <reel/activation.hpp>
#include <reel/attention.hpp>
#include <reel/key_value_cache.hpp>
#include <reel/layers.hpp>
#include <reel/norm_layers.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

/// `attention` whose scores are multiplied by a scalar that it learns, "scale", from 1.
class Attention : public Layer {
 public:
  /// `name` is its scope; by default "attention", numbered.
  explicit Attention(std::string name = {}) : name_(std::move(name)) {}

  /// The scores are not divided by the root of the depth, unless `options` has a scale.
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    AttentionOptions options = {});

 private:
  std::string name_;
  Variable scale_;
};

/// What one call of attention may see.
struct AttentionInputs {
  Tensor memory{};  ///< What is attended to, [..., keys, width]; by default, the input itself.
  Tensor mask{};    ///< True where a query may see a key. It broadcasts to [..., queries, keys].
  /// A query sees no key after its own position, counting those in the cache.
  bool causal = false;
  KeyValueCache* cache = nullptr;  ///< Its keys and values come first, and the new ones join it.
};

/// Attention in several heads, each of an equal share of the input's width. It has the dense layers
/// "query", "key", "value" and "output".
class MultiHeadAttention : public Layer {
 public:
  /// `name` is its scope; by default "multi_head_attention", numbered.
  explicit MultiHeadAttention(std::int64_t heads, std::string name = {});

  /// [..., queries, width] keeps its shape.
  Tensor operator()(const Tensor& x, const AttentionInputs& inputs = {});

 private:
  std::int64_t heads_;
  std::string name_;
  std::vector<Dense> projections_;
};

/// Options of a transformer block.
struct TransformerOptions {
  /// Between the dense layers.
  Activation activation =
      scoped_or(&TransformerOptions::activation, [](const Tensor& x) { return gelu(x); });
  /// The rate, for the result of each half.
  double dropout = scoped_or(&TransformerOptions::dropout, 0);
  /// Normalize the input of each half, and not the sum after it.
  bool norm_first = scoped_or(&TransformerOptions::norm_first, true);
  /// That of the layer norms.
  double epsilon = scoped_or(&TransformerOptions::epsilon, 1e-5);
  /// Its scope; by default "transformer_block", numbered.
  std::string name{};
};

/// Attention, then two dense layers, each half with a layer norm and a residual connection. Its
/// layers are "attention_norm", "attention", "dense_norm", "expand" and "contract".
class TransformerBlock : public Layer {
 public:
  /// `hidden` is the width between the dense layers.
  TransformerBlock(std::int64_t heads, std::int64_t hidden, const TransformerOptions& options = {});

  /// [..., positions, width] keeps its shape.
  Tensor operator()(const Tensor& x, const Training& training = false,
                    const AttentionInputs& inputs = {});

 private:
  std::int64_t heads_;
  TransformerOptions options_;
  LayerNorm attention_norm_;
  MultiHeadAttention attention_;
  LayerNorm dense_norm_;
  Dense expand_;
  std::optional<Dense> contract_;
  Dropout dropout_;
};

}  // namespace reel::nn
#pragma GCC visibility pop
