#include "cpu_models.hpp"

#include <algorithm>
#include <array>

namespace bench::cpu_models {

using namespace reel;

namespace {

std::variant<nn::Conv, nn::DepthwiseConv> conv_layer(std::optional<std::int64_t> filters,
                                                     std::int64_t window, std::int64_t stride) {
  const nn::ConvOptions options{.strides = stride,
                                .padding = {{window / 2, window / 2}, {window / 2, window / 2}},
                                .use_bias = false};
  if (filters) return nn::Conv(*filters, window, options);
  return nn::DepthwiseConv(1, window, options);
}

}  // namespace

ConvNorm::ConvNorm(std::optional<std::int64_t> filters, std::int64_t window, std::int64_t stride)
    : conv_(conv_layer(filters, window, stride)) {}

ResNet50::ResNet50(const Sizes& sizes) : stem_(sizes.filters, 7, 2), classifier_(sizes.classes) {
  std::int64_t width = sizes.filters;
  for (const int repeats : {3, 4, 6, 3}) {
    for (int i = 0; i < std::min(repeats, sizes.most_repeats); ++i) {
      const int stride = i == 0 && width > sizes.filters ? 2 : 1;
      blocks_.push_back({{width, 1}, {width, 3, stride}, {4 * width, 1}});
      if (i == 0) blocks_.back().shortcut.emplace(4 * width, 1, stride);
    }
    width *= 2;
  }
}

Tensor ResNet50::operator()(const Tensors& in, bool training) {
  Tensor x = max_pool(relu(stem_(in[0], training)), 3, {.strides = 2, .padding = {{1, 1}, {1, 1}}});
  for (Block& block : blocks_) {
    Tensor y = relu(block.spatial(relu(block.narrow(x, training)), training));
    y = block.widen(y, training);
    x = relu(std::move(y) + (block.shortcut ? (*block.shortcut)(x, training) : x));
  }
  return classifier_(mean(x, {1, 2}));
}

MobileNetV2::MobileNetV2(const Sizes& sizes)
    : stem_(32, 3, 2), head_(20 * sizes.filters, 1), classifier_(sizes.classes) {
  // The expansion, channels, repeats and stride of each stage.
  const std::array<std::array<int, 4>, 7> stages{{{1, 16, 1, 1},
                                                  {6, 24, 2, 2},
                                                  {6, 32, 3, 2},
                                                  {6, 64, 4, 2},
                                                  {6, 96, 3, 1},
                                                  {6, 160, 3, 2},
                                                  {6, 320, 1, 1}}};
  int in = 32;
  for (const auto& [expansion, channels, repeats, stride] : stages) {
    for (int i = 0; i < std::min(repeats, sizes.most_repeats); ++i, in = channels) {
      blocks_.push_back({{std::nullopt, 3, i == 0 ? stride : 1}, {channels, 1}});
      if (expansion > 1) blocks_.back().expand.emplace(expansion * in, 1);
    }
  }
}

Tensor MobileNetV2::operator()(const Tensors& in, bool training) {
  Tensor x = relu6(stem_(in[0], training));
  for (Block& block : blocks_) {
    const Tensor wide = block.expand ? relu6((*block.expand)(x, training)) : x;
    const Tensor y = block.project(relu6(block.spatial(wide, training)), training);
    x = y.shape() == x.shape() ? x + y : y;
  }
  return classifier_(mean(relu6(head_(x, training)), {1, 2}));
}

Bert::Bert(const Sizes& sizes)
    : words_(sizes.bert_vocabulary, 12 * sizes.head_depth),
      positions_(512, 12 * sizes.head_depth),
      types_(2, 12 * sizes.head_depth),
      pooler_(12 * sizes.head_depth) {
  for (int layer = 0; layer < std::min(12, sizes.most_repeats); ++layer) {
    blocks_.emplace_back(12, 48 * sizes.head_depth,
                         nn::TransformerOptions{.norm_first = false, .epsilon = 1e-12});
  }
}

Tensor Bert::operator()(const Tensors& in, bool training) {
  const Tensor places = arange(in[0].shape()[1]);
  const Tensor seen = places < reshape(in[2], {-1, 1, 1});
  Tensor x = first_norm_(words_(in[0]) + positions_(places) + types_(in[1]));
  for (nn::TransformerBlock& block : blocks_) x = block(x, training, {.mask = seen});
  return classifier_(tanh(pooler_(x(Slice{}, 0))));
}

Llama::Llama(const Sizes& sizes)
    : depth_(sizes.head_depth),
      tokens_(random::normal({sizes.llama_vocabulary, 9 * depth_}, {.stddev = 0.02})) {
  const auto dense = [&](std::int64_t heads) {
    return nn::Dense(heads * depth_, {.use_bias = false});
  };
  for (int layer = 0; layer < std::min(30, sizes.most_repeats); ++layer) {
    blocks_.push_back({nn::RMSNorm(), dense(9), dense(3), dense(3), dense(9), nn::RMSNorm(),
                       dense(24), dense(24), dense(9)});
  }
}

Tensor Llama::operator()(const Tensors& in, bool /*training*/) {
  const std::int64_t batch = in[0].shape()[0];
  const std::int64_t length = in[0].shape()[1];
  const auto in_heads = [&](const Tensor& x) {
    return transpose(reshape(x, {batch, length, -1, depth_}), {0, 2, 1, 3});
  };
  const std::optional<nn::KeyValueCache>& first = blocks_[0].cache;
  const Tensor positions = first ? arange(length) + first->length() : arange(length);
  Tensor x = gather(tokens_, in[0]);
  for (Block& block : blocks_) {
    const Tensor normal = block.attention_norm(x);
    const Tensor query = rotary(in_heads(block.query(normal)), positions);
    const Tensor key = rotary(in_heads(block.key(normal)), positions);
    const Tensor value = in_heads(block.value(normal));
    const Tensor attended = block.cache ? block.cache->attend(query, key, value, {.causal = true})
                                        : attention(query, key, value, {.causal = true});
    x += block.merge(reshape(transpose(attended, {0, 2, 1, 3}), {batch, length, -1}));
    const Tensor fed = block.feed_norm(x);
    const Tensor gate = silu(block.gate(fed));
    x += block.down(gate * block.up(fed));
  }
  return matmul(last_norm_(x), tokens_, {.transpose_b = true});
}

void Llama::start_text(std::int64_t capacity) {
  for (Block& block : blocks_) block.cache = nn::KeyValueCache{.capacity = capacity};
}

void Llama::forget_last_token() {
  for (Block& block : blocks_) {
    if (block.cache) block.cache->rows->filled.assign_sub(1);
  }
}

}  // namespace bench::cpu_models
