#include "models.hpp"

#include <cmath>

namespace bench::models {

using namespace reel;

namespace {

constexpr double table_spread = 0.035;  // a deviation of 0.02
constexpr double usual_epsilon = 1e-5;
constexpr double bert_epsilon = 1e-12;

// [batch, positions, width] as [batch, heads, positions, depth].
Tensor split_heads(const Tensor& x, std::int64_t heads) {
  return transpose(reshape(x, {x.shape()[0], x.shape()[1], heads, -1}), {0, 2, 1, 3});
}

Tensor join_heads(const Tensor& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.shape()[0], x.shape()[2], -1});
}

}  // namespace

Weight::Weight(Source& source, const Shape& shape, double spread, double centre) {
  const Tensor values = source.data.values(shape, spread, centre);
  if (source.trains) {
    variable_ = Variable(values);
  } else {
    constant_ = cast(values, bfloat16);
  }
}

Dense::Dense(Source& source, std::int64_t in, std::int64_t out)
    : kernel_(source, {in, out}, 1 / std::sqrt(in)), bias_(source, {out}, 0.1) {}

LayerNorm::LayerNorm(Source& source, std::int64_t width, double epsilon)
    : gain_(source, {width}, 0.1, 1), bias_(source, {width}, 0.1), epsilon_(epsilon) {}

ConvNorm::ConvNorm(Source& source, std::int64_t window, std::int64_t in, std::int64_t out,
                   std::int64_t stride, double gain)
    : filter_(source, {window, window, in, out},
              std::sqrt(6 / static_cast<double>(window * window * in))),
      options_{.strides = stride, .padding = {{window / 2, window / 2}, {window / 2, window / 2}}} {
  DataSource& data = source.data;
  const Tensors values{data.values({out}, 0.1 * gain, gain), data.values({out}, 0.1),
                       data.values({out}, 0.1), data.values({out}, 0.1, 1)};
  if (!source.trains) {
    given_ = values;
    return;
  }
  nn::BatchNorm& norm =
      training_norm_.emplace(nn::BatchNormOptions{.momentum = 0.9, .epsilon = usual_epsilon});
  norm(zeros({1, out}), false);  // makes its variables
  for (std::size_t i = 0; i < values.size(); ++i) {
    norm.variables()[i].assign(values[i]);
  }
}

Tensor ConvNorm::operator()(const Tensor& x) {
  const Tensor y = conv(x, filter_, options_);
  return training_norm_ ? (*training_norm_)(y, true)
                        : batch_norm(y, given_[0], given_[1], given_[2], given_[3], usual_epsilon);
}

Gpt2::Gpt2(Source& source, const Dimensions& sizes)
    : heads_(sizes.heads),
      tokens_(source, {(sizes.gpt_vocabulary + 127) / 128 * 128, sizes.width}, table_spread),
      positions_(source, {sizes.gpt_length, sizes.width}, table_spread),
      last_norm_(source, sizes.width, usual_epsilon) {
  const std::int64_t width = sizes.width;
  for (int layer = 0; layer < sizes.layers; ++layer) {
    blocks_.push_back({{source, width, usual_epsilon},
                       {source, width, 3 * width},
                       {source, width, width},
                       {source, width, usual_epsilon},
                       {source, width, 4 * width},
                       {source, 4 * width, width}});
  }
}

Tensor Gpt2::logits(Tensor x,
                    const std::function<Tensor(std::size_t, const Tensors&)>& attend) const {
  for (std::size_t layer = 0; layer < blocks_.size(); ++layer) {
    const Block& block = blocks_[layer];
    x += block.merge(attend(layer, split(block.packed(block.attention_norm(x)), 3, -1)));
    x += block.contract(gelu_tanh(block.expand(block.feed_norm(x))));
  }
  return matmul(last_norm_(x), tokens_, {.transpose_b = true});
}

Tensor Gpt2::operator()(const Tensor& tokens) const {
  return logits(gather(tokens_, tokens) + Tensor(positions_), [&](std::size_t, const Tensors& qkv) {
    return join_heads(attention(split_heads(qkv[0], heads_), split_heads(qkv[1], heads_),
                                split_heads(qkv[2], heads_), {.causal = true}));
  });
}

Tensor Gpt2::decode(const Tensor& token, const Tensor& position,
                    const std::vector<Cache>& caches) const {
  const Tensor seen = arange(caches[0].keys.shape()[0]) <= position;
  const auto updated = [&](const Variable& cache, const Tensor& row) {
    const Tensor all = cache.scatter(position, reshape(row, {1, heads_, -1}));
    return expand_dims(transpose(all, {1, 0, 2}), 0);
  };
  const auto attend = [&](std::size_t layer, const Tensors& qkv) {
    const Tensor query = reshape(qkv[0], {1, heads_, 1, -1});
    const Tensor keys = updated(caches[layer].keys, qkv[1]);
    const Tensor values = updated(caches[layer].values, qkv[2]);
    return reshape(attention(query, keys, values, {.mask = seen}), {1, -1});
  };
  return logits(gather(tokens_, token) + gather(positions_, position), attend);
}

Bert::Bert(Source& source, const Dimensions& sizes)
    : heads_(sizes.heads),
      words_(source, {sizes.bert_vocabulary, sizes.width}, table_spread),
      positions_(source, {4 * sizes.bert_length, sizes.width}, table_spread),
      types_(source, {2, sizes.width}, table_spread),
      first_norm_(source, sizes.width, bert_epsilon),
      pooler_(source, sizes.width, sizes.width),
      classifier_(source, sizes.width, 2) {
  const std::int64_t width = sizes.width;
  for (int layer = 0; layer < sizes.layers; ++layer) {
    blocks_.push_back({{source, width, width},
                       {source, width, width},
                       {source, width, width},
                       {source, width, width},
                       {source, width, bert_epsilon},
                       {source, width, 4 * width},
                       {source, 4 * width, width},
                       {source, width, bert_epsilon}});
  }
}

Tensor Bert::operator()(const Tensor& tokens, const Tensor& types, const Tensor& lengths) const {
  const std::int64_t length = tokens.shape()[1];
  const Tensor seen = arange(length) < reshape(lengths, {-1, 1, 1, 1});
  const Tensor places = Tensor(positions_)(Slice{0, length});
  Tensor x = first_norm_(gather(words_, tokens) + places + gather(types_, types));
  for (const Block& block : blocks_) {
    const Tensor query = split_heads(block.query(x), heads_);
    const Tensor key = split_heads(block.key(x), heads_);
    const Tensor value = split_heads(block.value(x), heads_);
    const Tensor attended = join_heads(attention(query, key, value, {.mask = seen}));
    x = block.attention_norm(x + block.merge(attended));
    x = block.feed_norm(x + block.contract(gelu(block.expand(x))));
  }
  return classifier_(tanh(pooler_(x(Slice{}, 0))));
}

ResNet50::ResNet50(Source& source, const Dimensions& sizes)
    : stem_(source, 7, 3, sizes.filters, 2),
      classifier_(source, 32 * sizes.filters, sizes.classes) {
  // Small branches keep an untrained network from amplifying rounding errors.
  constexpr double branch_gain = 0.2;
  std::int64_t in = sizes.filters;
  for (std::size_t stage = 0; stage < sizes.blocks.size(); ++stage) {
    const std::int64_t width = sizes.filters << stage;
    for (int i = 0; i < sizes.blocks[stage]; ++i, in = 4 * width) {
      const int stride = i == 0 && stage > 0 ? 2 : 1;
      blocks_.push_back({{source, 1, in, width},
                         {source, 3, width, width, stride},
                         {source, 1, width, 4 * width, 1, branch_gain}});
      if (i == 0) {
        blocks_.back().shortcut.emplace(source, 1, in, 4 * width, stride);
      }
    }
  }
}

Tensor ResNet50::operator()(const Tensor& images) {
  Tensor x = max_pool(relu(stem_(images)), 3, {.strides = 2, .padding = {{1, 1}, {1, 1}}});
  for (Block& block : blocks_) {
    Tensor y = block.widen(relu(block.spatial(relu(block.narrow(x)))));
    x = relu(std::move(y) + (block.shortcut ? (*block.shortcut)(x) : x));
  }
  return classifier_(mean(x, {1, 2}));
}

}  // namespace bench::models
