// GPT-2, BERT and ResNet-50, as a user would write them. Members are in the order of workloads.md,
// since that numbers their hashed values.
#pragma once

#include <optional>

#include "workload.hpp"

namespace bench::models {

using reel::Tensor;

// The defaults are the published models', with rates that move the loss in five steps.
struct Dimensions {
  int layers = 12;
  std::int64_t width = 768;
  std::int64_t heads = 12;
  std::int64_t gpt_batch = 8;
  std::int64_t gpt_length = 1024;
  int gpt_vocabulary = 50'257;
  std::int64_t bert_batch = 32;
  std::int64_t bert_length = 128;
  int bert_vocabulary = 30'522;
  std::int64_t images = 128;
  std::int64_t side = 224;
  std::int64_t filters = 64;
  std::vector<int> blocks{3, 4, 6, 3};
  int classes = 1000;
  double gpt_rate = 1e-4;
  double bert_rate = 1e-5;
  double resnet_rate = 1e-4;
};

// Where a model's weights come from.
struct Source {
  bool trains;
  DataSource data{101};
};

// A float32 variable for training, and otherwise a bfloat16 tensor.
class Weight {
 public:
  Weight(Source& source, const reel::Shape& shape, double spread, double centre = 0);

  operator Tensor() const { return variable_.defined() ? variable_.read() : constant_; }

 private:
  reel::Variable variable_;
  Tensor constant_;
};

class Dense {
 public:
  Dense(Source& source, std::int64_t in, std::int64_t out);

  Tensor operator()(const Tensor& x) const { return reel::matmul(x, kernel_) + Tensor(bias_); }

 private:
  Weight kernel_;
  Weight bias_;
};

class LayerNorm {
 public:
  LayerNorm(Source& source, std::int64_t width, double epsilon);

  Tensor operator()(const Tensor& x) const { return reel::layer_norm(x, gain_, bias_, epsilon_); }

 private:
  Weight gain_;
  Weight bias_;
  double epsilon_;
};

// A convolution and its batch norm.
class ConvNorm {
 public:
  ConvNorm(Source& source, std::int64_t window, std::int64_t in, std::int64_t out,
           std::int64_t stride = 1, double gain = 1);

  Tensor operator()(const Tensor& x);

 private:
  Weight filter_;
  reel::ConvOptions options_;
  std::optional<reel::nn::BatchNorm> training_norm_;
  Tensors given_;  // for inference: the gain, bias, mean and variance
};

class Gpt2 {
 public:
  // One layer's keys and values, as [positions, heads, depth].
  struct Cache {
    reel::Variable keys;
    reel::Variable values;
  };

  Gpt2(Source& source, const Dimensions& sizes);

  // The logits at every position of [batch, positions] tokens.
  Tensor operator()(const Tensor& tokens) const;
  // The logits after one token, which joins the caches at `position`. Both are [1].
  Tensor decode(const Tensor& token, const Tensor& position,
                const std::vector<Cache>& caches) const;

 private:
  struct Block {
    LayerNorm attention_norm;
    Dense packed;
    Dense merge;
    LayerNorm feed_norm;
    Dense expand;
    Dense contract;
  };

  // `attend` takes a layer's number, and its queries, keys and values.
  Tensor logits(Tensor x, const std::function<Tensor(std::size_t, const Tensors&)>& attend) const;

  std::int64_t heads_;
  Weight tokens_;
  Weight positions_;
  LayerNorm last_norm_;
  std::vector<Block> blocks_;
};

class Bert {
 public:
  Bert(Source& source, const Dimensions& sizes);

  // Two logits for each row of tokens, of which those from its length on are padding.
  Tensor operator()(const Tensor& tokens, const Tensor& types, const Tensor& lengths) const;

 private:
  struct Block {
    Dense query;
    Dense key;
    Dense value;
    Dense merge;
    LayerNorm attention_norm;
    Dense expand;
    Dense contract;
    LayerNorm feed_norm;
  };

  std::int64_t heads_;
  Weight words_;
  Weight positions_;
  Weight types_;
  LayerNorm first_norm_;
  Dense pooler_;
  Dense classifier_;
  std::vector<Block> blocks_;
};

class ResNet50 {
 public:
  ResNet50(Source& source, const Dimensions& sizes);

  Tensor operator()(const Tensor& images);

 private:
  struct Block {
    ConvNorm narrow;
    ConvNorm spatial;
    ConvNorm widen;
    std::optional<ConvNorm> shortcut{};
  };

  ConvNorm stem_;
  Dense classifier_;
  std::vector<Block> blocks_;
};

}  // namespace bench::models
