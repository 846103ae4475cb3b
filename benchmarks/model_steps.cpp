// The workloads of the real models: training, inference and decoding, in bfloat16.
#include "models.hpp"

namespace bench {
namespace models {
namespace {

using namespace reel;

Dimensions shrunken() {
  return {.layers = 2,
          .width = 64,
          .heads = 2,
          .gpt_batch = 2,
          .gpt_length = 32,
          .gpt_vocabulary = 250,
          .bert_batch = 8,
          .bert_length = 16,
          .bert_vocabulary = 200,
          .images = 8,
          .side = 64,
          .filters = 8,
          .blocks = {2, 1, 1, 1},
          .classes = 10,
          .bert_rate = 1e-3,
          .resnet_rate = 1e-3};
}

Tensor logits_of(const Gpt2& model, const Tensors& in) { return model(in[0]); }
Tensor logits_of(const Bert& model, const Tensors& in) { return model(in[0], in[1], in[2]); }
Tensor logits_of(ResNet50& model, const Tensors& in) { return model(cast(in[0], bfloat16)); }

template <class Model>
std::function<Steps(Mode)> trained(const Dimensions& sizes, double rate) {
  return [=](Mode mode) {
    Source source{.trains = true};
    const auto model = std::make_shared<Model>(source, sizes);
    const auto optimizer = std::make_shared<optim::AdamW>(
        optim::AdamOptions{.learning_rate = rate, .epsilon_after_correction = true},
        optim::WeightDecay{.factor = 0.1,
                           .applies_to = [](const Variable& w) { return w.shape().rank() > 1; }});
    return in_mode(mode, [=](const Tensors& in) {
      Tape tape;
      Tensor loss;
      {
        const PrecisionScope mixed(bfloat16);
        loss = mean(sparse_softmax_cross_entropy(logits_of(*model, in), in.back()));
      }
      optimizer->minimize(tape, loss);
      return loss;
    });
  };
}

template <class Model>
std::function<Steps(Mode)> inferred(const Dimensions& sizes) {
  return [=](Mode mode) {
    Source source{.trains = false};
    return in_mode(mode, [model = std::make_shared<Model>(source, sizes)](const Tensors& in) {
      return logits_of(*model, in);
    });
  };
}

// The position that the first step fills. Later steps fill the next.
int first_position(const Dimensions& sizes) { return static_cast<int>(sizes.gpt_length / 2 - 1); }

Steps decoded(const Dimensions& sizes, Mode mode) {
  Source source{.trains = false};
  const auto model = std::make_shared<Gpt2>(source, sizes);
  const Shape shape{sizes.gpt_length, sizes.heads, sizes.width / sizes.heads};
  // Large values in the unfilled rows expose a lost update, or a lost mask.
  const Tensor filled = reshape(arange(sizes.gpt_length) < first_position(sizes), {-1, 1, 1});
  std::vector<Gpt2::Cache> caches;
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const Tensor keys = source.data.values(shape);
    const Tensor values = where(filled, source.data.values(shape), 1000);
    caches.push_back({Variable(cast(keys, bfloat16), {.trainable = false}),
                      Variable(cast(values, bfloat16), {.trainable = false})});
  }
  return in_mode(mode, [=](const Tensors& in) {
    const Tensor logits = model->decode(in[0], in[1], caches);
    return Tensors{logits, argmax(logits)};
  });
}

Workloads workloads_of(const Dimensions& sizes) {
  const auto text = [=](DataSource& data) {
    const Shape shape{sizes.gpt_batch, sizes.gpt_length};
    return Tensors{data.labels(shape, sizes.gpt_vocabulary),
                   data.labels(shape, sizes.gpt_vocabulary)};
  };
  const auto sentences = [=](DataSource& data) {
    const Shape shape{sizes.bert_batch, sizes.bert_length};
    const auto half = static_cast<int>(sizes.bert_length / 2);
    return Tensors{data.labels(shape, sizes.bert_vocabulary), data.labels(shape, 2),
                   data.labels({sizes.bert_batch}, half + 1, half),
                   data.labels({sizes.bert_batch}, 2)};
  };
  const auto images = [=](DataSource& data) {
    return Tensors{data.values({sizes.images, sizes.side, sizes.side, 3}),
                   data.labels({sizes.images}, sizes.classes)};
  };
  const auto token = [=](DataSource& data) {
    return Tensors{data.labels({1}, sizes.gpt_vocabulary),
                   data.labels({1}, 2, first_position(sizes))};
  };
  Workloads workloads{
      {"gpt2_train", "training", {}, text, trained<Gpt2>(sizes, sizes.gpt_rate)},
      {"bert_train", "training", {}, sentences, trained<Bert>(sizes, sizes.bert_rate)},
      {"resnet50_train", "training", {}, images, trained<ResNet50>(sizes, sizes.resnet_rate)},
      {"bert_infer", "inference", {}, sentences, inferred<Bert>(sizes)},
      {"resnet50_infer", "inference", {}, images, inferred<ResNet50>(sizes)},
      {"gpt2_decode", "inference", {}, token, [=](Mode mode) { return decoded(sizes, mode); }},
  };
  for (Workload& workload : workloads) {
    workload.suite = Suite::gpu_models;
  }
  return workloads;
}

}  // namespace
}  // namespace models

Workloads model_workloads(bool shrink) {
  return models::workloads_of(shrink ? models::shrunken() : models::Dimensions{});
}

}  // namespace bench
