// ResNet-50, MobileNetV2, BERT-base and a Llama decoder in float32, made of reel's layers as a user
// would make them. Each takes a step's inputs and whether it trains, and gives logits.
#pragma once

#include <deque>
#include <optional>
#include <variant>

#include "workload.hpp"

namespace bench::cpu_models {

using reel::Tensor;

// The defaults are the published models'. The decoder's are SmolLM2-135M's.
struct Sizes {
  std::int64_t side = 224;
  std::int64_t classes = 1000;
  std::int64_t filters = 64;
  int most_repeats = 99;  // of a stage's blocks, or of a transformer's layers
  std::int64_t length = 128;
  std::int64_t head_depth = 64;
  int bert_vocabulary = 30'522;
  int llama_vocabulary = 49'152;
};

// A convolution and its batch norm. With no `filters` it is depthwise.
class ConvNorm {
 public:
  ConvNorm(std::optional<std::int64_t> filters, std::int64_t window, std::int64_t stride = 1);

  Tensor operator()(const Tensor& x, bool training) {
    return norm_(std::visit([&](auto& conv) { return conv(x); }, conv_), training);
  }

 private:
  std::variant<reel::nn::Conv, reel::nn::DepthwiseConv> conv_;
  reel::nn::BatchNorm norm_{{.momentum = 0, .epsilon = 1e-5}};
};

class ResNet50 {
 public:
  explicit ResNet50(const Sizes& sizes);

  Tensor operator()(const Tensors& in, bool training);

 private:
  struct Block {
    ConvNorm narrow;
    ConvNorm spatial;
    ConvNorm widen;
    std::optional<ConvNorm> shortcut{};
  };

  ConvNorm stem_;
  std::deque<Block> blocks_;
  reel::nn::Dense classifier_;
};

class MobileNetV2 {
 public:
  explicit MobileNetV2(const Sizes& sizes);

  Tensor operator()(const Tensors& in, bool training);

 private:
  struct Block {
    ConvNorm spatial;
    ConvNorm project;
    std::optional<ConvNorm> expand{};
  };

  ConvNorm stem_;
  std::deque<Block> blocks_;
  ConvNorm head_;
  reel::nn::Dense classifier_;
};

class Bert {
 public:
  explicit Bert(const Sizes& sizes);

  // The inputs are tokens, their types, and each row's length before its padding.
  Tensor operator()(const Tensors& in, bool training);

 private:
  reel::nn::Embedding words_;
  reel::nn::Embedding positions_;
  reel::nn::Embedding types_;
  reel::nn::LayerNorm first_norm_{{.epsilon = 1e-12}};
  std::deque<reel::nn::TransformerBlock> blocks_;
  reel::nn::Dense pooler_;
  reel::nn::Dense classifier_{2};
};

class Llama {
 public:
  explicit Llama(const Sizes& sizes);

  Tensor operator()(const Tensors& in, bool training);

  // From now on, each call continues the text of those before it.
  void start_text(std::int64_t capacity);
  void forget_last_token();

 private:
  struct Block {
    reel::nn::RMSNorm attention_norm;
    reel::nn::Dense query;
    reel::nn::Dense key;
    reel::nn::Dense value;
    reel::nn::Dense merge;
    reel::nn::RMSNorm feed_norm;
    reel::nn::Dense gate;
    reel::nn::Dense up;
    reel::nn::Dense down;
    std::optional<reel::nn::KeyValueCache> cache{};
  };

  std::int64_t depth_;
  reel::Variable tokens_;
  std::deque<Block> blocks_;
  reel::nn::RMSNorm last_norm_;
};

}  // namespace bench::cpu_models
