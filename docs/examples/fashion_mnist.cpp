// Trains a small convolutional network on Fashion-MNIST: first eagerly, then with the same step
// traced. It saves a checkpoint, and tests the model by restoring it into a session on a graph.
// `tensorboard --logdir DIR` shows its loss, weights and graph.
//
//   fashion_mnist [--data DIR] [--checkpoints DIR]
#include <reel/reel.hpp>

#include <cstdio>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

using namespace reel;
using std::filesystem::path;

namespace {

constexpr std::int64_t batch_size = 64;

struct Examples {
  Tensor images;  // uint8[count, 28, 28]
  Tensor labels;  // uint8[count]

  std::int64_t batches() const { return (labels.size() + batch_size - 1) / batch_size; }

  Examples batch(std::int64_t index) const {
    const Slice rows{index * batch_size, (index + 1) * batch_size};
    return {images(rows), labels(rows)};
  }
};

Examples load(const path& folder, const std::string& part) {
  const path images = folder / (part + "-images-idx3-ubyte");
  const path labels = folder / (part + "-labels-idx1-ubyte");
  Examples set{load_idx(images), load_idx(labels)};
  if (set.images.dtype() != uint8 || !set.images.shape().compatible_with({unknown, 28, 28}) ||
      set.images.size() == 0) {
    throw DataLoss(images.string() + " does not hold 28 x 28 images");
  }
  if (set.labels.dtype() != uint8 || set.labels.shape() != Shape{set.images.shape()[0]} ||
      max(set.labels).item<int>() > 9) {
    throw DataLoss(labels.string() + " does not hold a label from 0 to 9 for each image");
  }
  return set;
}

// One model function serves eager code, traces and graphs.
Tensor logits(const Tensor& images, bool training) {
  const VariableScope scope("net", {.reuse = Reuse::automatic});
  Tensor x = expand_dims(cast(images, float32) / 255, -1);
  for (const int filters : {32, 64}) {
    x = nn::conv(x, filters, 3, {.padding = Padding::same, .use_bias = false});
    x = max_pool(relu(nn::batch_norm(x, training)), 2);
  }
  return nn::dense(flatten(x), 10);
}

Tensor weight_histograms() {
  std::vector<Tensor> histograms;
  for (const Variable& variable : trainable_variables()) {
    histograms.push_back(summary::histogram(variable.name(), variable));
  }
  return summary::merge(histograms);
}

void train(const Examples& set, const path& checkpoint) {
  const Store store;
  const Scope scope = store.as_default();
  random::seed(1);
  const Variable rate(tensor(1e-3), {.name = "learning_rate", .trainable = false});
  optim::Adam adam({.learning_rate = rate});

  const auto step = [&](const Tensor& images, const Tensor& labels) {
    Tape tape;
    Tensor loss = mean(sparse_softmax_cross_entropy(logits(images, true), labels));
    adam.minimize(tape, loss);
    return loss;
  };
  const auto traced_step = trace(step);
  const summary::Writer writer(checkpoint.parent_path());
  std::int64_t steps = 0;

  const auto run = [&](const char* label, const auto& take_step, std::int64_t first,
                       std::int64_t end) {
    ProgressBar bar(label, end - first);
    double total_loss = 0;
    for (std::int64_t index = first; index < end; ++index) {
      const auto [images, labels] = set.batch(index);
      const Tensor loss = take_step(images, labels);
      total_loss += loss.item<double>();
      if (steps % 10 == 0) writer.add(summary::scalar("loss", loss), steps);
      if (steps % 200 == 0) writer.add(weight_histograms(), steps);
      ++steps;
      bar.step("loss " + std::to_string(total_loss / static_cast<double>(index - first + 1)));
    }
  };
  run("epoch 1, eager ", step, 0, set.batches() / 10);
  run("epoch 1, traced", traced_step, set.batches() / 10, set.batches());
  rate.assign(3e-4);  // replays read the variable anew
  run("epoch 2, traced", traced_step, 0, set.batches());

  writer.add_graph(traced_step.graph(set.batch(0).images, set.batch(0).labels));
  std::printf("saved %s\n", Saver().save(checkpoint, steps).c_str());
}

double accuracy(const Examples& set, const path& checkpoints) {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor images = placeholder(uint8, {unknown, 28, 28}, "images");
  const Tensor labels = placeholder(int64, {unknown}, "labels");
  const Tensor hits = sum(cast(argmax(logits(images, false)) == labels, int32));

  const Session session(graph);
  Saver().restore(session, checkpoints);
  double total = 0;
  for (std::int64_t index = 0; index < set.batches(); ++index) {
    const Examples batch = set.batch(index);
    total += session.run(hits, {{images, batch.images}, {labels, batch.labels}}).item<double>();
  }
  return total / static_cast<double>(set.labels.size());
}

}  // namespace

int main(int argc, char** argv) try {
  std::map<std::string, path> folders = {{"--data", "/usr/share/datasets/fashion-mnist"},
                                         {"--checkpoints", "build/demo"}};
  for (int i = 1; i < argc; i += 2) {
    if (!folders.contains(argv[i]) || i + 1 == argc) {
      throw InvalidArgument("usage: fashion_mnist [--data DIR] [--checkpoints DIR]");
    }
    folders[argv[i]] = argv[i + 1];
  }
  const Examples training = load(folders["--data"], "train");
  const Examples test = load(folders["--data"], "t10k");
  train(training, folders["--checkpoints"] / "fashion");
  std::printf("test accuracy: %.4f\n", accuracy(test, folders["--checkpoints"]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
