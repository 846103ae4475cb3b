// The workloads of the float32 models: inference, training and decoding.
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "cpu_models.hpp"

namespace bench {
namespace cpu_models {
namespace {

using namespace reel;
using Inputs = std::function<Tensors(DataSource&)>;

Sizes sizes_for(bool shrink) { return shrink ? Sizes{64, 10, 16, 2, 16, 8, 200, 200} : Sizes{}; }

double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// With its variables, which are the same on each call.
template <class Model>
std::shared_ptr<Model> built(const Sizes& sizes, const Inputs& inputs) {
  const Store store;
  const Scope in_store = store.as_default();
  random::seed(1);
  auto model = std::make_shared<Model>(sizes);
  DataSource data(1);
  (*model)(inputs(data), true);  // which also gives batch norms their statistics
  return model;
}

template <class Model>
std::function<Steps(Mode)> inferred(const Sizes& sizes, const Inputs& inputs) {
  return [=](Mode mode) {
    return in_mode(mode, [model = built<Model>(sizes, inputs)](const Tensors& in) {
      return (*model)(in, false);
    });
  };
}

template <class Model>
std::function<Steps(Mode)> trained(const Sizes& sizes, const Inputs& inputs) {
  return [=](Mode mode) {
    const auto model = built<Model>(sizes, inputs);
    const auto adam = std::make_shared<optim::Adam>(optim::AdamOptions{.learning_rate = 1e-5});
    return in_mode(mode, [=](const Tensors& in) {
      Tape tape;
      Tensor loss = mean(sparse_softmax_cross_entropy((*model)(in, true), in.back()));
      adam->minimize(tape, loss);
      return loss;
    });
  };
}

// Each step gives the token after the same prompt.
std::function<Steps(Mode)> decoded(const Sizes& sizes, const Inputs& prompt) {
  return [=](Mode mode) {
    const auto model = built<Llama>(sizes, prompt);
    model->start_text(8 * sizes.length);
    DataSource data(2);
    (*model)(prompt(data), false);
    return in_mode(mode, [=](const Tensors& in) {
      Tensor logits = (*model)(in, false);
      model->forget_last_token();
      return logits;
    });
  };
}

Inputs images(const Sizes& sizes, std::int64_t batch) {
  return [=](DataSource& data) {
    return Tensors{data.values({batch, sizes.side, sizes.side, 3}),
                   data.labels({batch}, static_cast<int>(sizes.classes))};
  };
}

Inputs sentences(const Sizes& sizes, std::int64_t batch, std::int64_t length) {
  return [=](DataSource& data) {
    const auto half = static_cast<int>(length / 2);
    return Tensors{data.labels({batch, length}, sizes.bert_vocabulary),
                   data.labels({batch, length}, 2), data.labels({batch}, half + 1, half),
                   data.labels({batch}, 2)};
  };
}

Inputs text(const Sizes& sizes, std::int64_t batch, std::int64_t length) {
  return [=](DataSource& data) {
    return Tensors{data.labels({batch, length}, sizes.llama_vocabulary),
                   data.labels({batch, length}, sizes.llama_vocabulary)};
  };
}

template <class Model>
void add_both(Workloads& all, const std::string& name, const Sizes& sizes, const Inputs& served,
              const Inputs& batch) {
  all.push_back({name + "_cpu_infer",
                 "inference",
                 {},
                 served,
                 inferred<Model>(sizes, served),
                 Suite::cpu_models});
  all.push_back({name + "_cpu_train",
                 "training",
                 {},
                 batch,
                 trained<Model>(sizes, served),
                 Suite::cpu_models});
}

}  // namespace
}  // namespace cpu_models

Workloads cpu_model_workloads(bool shrink) {
  using namespace cpu_models;
  const cpu_models::Sizes sizes = sizes_for(shrink);
  const Inputs prompt = text(sizes, 1, sizes.length);
  Workloads all;
  add_both<ResNet50>(all, "resnet50", sizes, images(sizes, 1), images(sizes, 8));
  add_both<MobileNetV2>(all, "mobilenet", sizes, images(sizes, 1), images(sizes, 8));
  add_both<Bert>(all, "bert", sizes, sentences(sizes, 1, sizes.length),
                 sentences(sizes, 4, sizes.length));
  add_both<Llama>(all, "llama", sizes, prompt, text(sizes, 2, 2 * sizes.length));
  all.push_back({"llama_cpu_decode",
                 "inference",
                 {},
                 text(sizes, 1, 1),
                 decoded(sizes, prompt),
                 Suite::cpu_models});
  return all;
}

void print_cost_of_new_lengths(bool shrink) {
  using namespace cpu_models;
  const cpu_models::Sizes sizes = sizes_for(shrink);
  const auto model = built<Bert>(sizes, sentences(sizes, 1, 2));
  const auto traced = trace([&](const Tensors& in) { return (*model)(in, false); });
  DataSource data(1);
  // The second of these packs the weights.
  for (int run = 0; run < 3; ++run) traced(sentences(sizes, 1, 128)(data));
  const double before = resident_bytes();
  constexpr int lengths = 50;
  std::vector<double> extra;
  for (int length = 2; length < 2 + lengths; ++length) {
    const Tensors in = sentences(sizes, 1, length)(data);
    const double first = seconds_for([&] { traced(in); });
    extra.push_back(first - seconds_for([&] { traced(in); }));
  }
  fmt::print("a new length costs BERT-base {:.1f} ms and {:.2f} MB, over {} lengths\n",
             1e3 * median(extra), (resident_bytes() - before) / lengths / 1e6, lengths);
}

}  // namespace bench
