// Classifies images with timm's ResNet-18, and fine-tunes it with a new head.
//
//   resnet18 FOLDER IMAGES.npy [LOGITS.npy]
//
// FOLDER has the model.safetensors of timm/resnet18.a1_in1k. The images are uint8 [count, 224, 224,
// 3].
#include "expect.hpp"

using namespace reel;

namespace {

// PyTorch's names have dots, and its kernels are [outputs, inputs, height, width].
class ResNet {
 public:
  explicit ResNet(const std::filesystem::path& folder) {
    for (const auto& [key, value] : load_tensors(folder / "model.safetensors")) {
      const Tensor laid_out =
          value.rank() == 4 ? contiguous(transpose(value, {2, 3, 1, 0})) : value;
      weights_.emplace(key,
                       Variable(laid_out, {.name = key,
                                           .trainable = key.starts_with("layer4") &&
                                                        key.find("running") == std::string::npos}));
    }
  }

  Tensor features(const Tensor& images) const {
    Tensor x = (cast(images, float32) / 255 - tensor({0.485, 0.456, 0.406})) /
               tensor({0.229, 0.224, 0.225});
    x = max_pool(relu(conv_and_norm(x, "conv1", "bn1", 2)), 3, {2, {{1, 1}, {1, 1}}});
    for (const std::string stage : {"layer1", "layer2", "layer3", "layer4"}) {
      x = block(block(x, stage + ".0.", stage == "layer1" ? 1 : 2), stage + ".1.", 1);
    }
    return mean(x, {1, 2});
  }

  Tensor logits(const Tensor& images) const {
    return matmul(features(images), transpose(at("fc.weight"))) + at("fc.bias");
  }

 private:
  Tensor at(const std::string& key) const {
    if (!weights_.contains(key)) {
      throw NotFound("the model has no " + key + ", so it is not a ResNet-18");
    }
    return weights_.at(key);
  }

  Tensor conv_and_norm(const Tensor& x, const std::string& layer, const std::string& norm,
                       int stride) const {
    const Tensor kernel = at(layer + ".weight");
    const std::int64_t edge = kernel.shape()[0] / 2;
    return batch_norm(conv(x, kernel, {stride, {{edge, edge}, {edge, edge}}}), at(norm + ".weight"),
                      at(norm + ".bias"), at(norm + ".running_mean"), at(norm + ".running_var"),
                      1e-5);
  }

  Tensor block(const Tensor& x, const std::string& name, int stride) const {
    const Tensor inner = relu(conv_and_norm(x, name + "conv1", name + "bn1", stride));
    const Tensor shortcut =
        stride == 1 ? x : conv_and_norm(x, name + "downsample.0", name + "downsample.1", stride);
    return relu(conv_and_norm(inner, name + "conv2", name + "bn2", 1) + shortcut);
  }

  std::map<std::string, Variable> weights_;
};

void example(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2) throw InvalidArgument("usage: resnet18 FOLDER IMAGES.npy [LOGITS.npy]");
  const ResNet net(arguments[0]);
  const Tensor images = load_tensors(arguments[1]).begin()->second;
  if (images.dtype() != uint8 || !images.shape().compatible_with({unknown, 224, 224, 3})) {
    throw InvalidArgument(arguments[1] + " must hold uint8 [count, 224, 224, 3]");
  }
  const Tensor logits = net.logits(images);
  std::printf("ImageNet classes: %s\n", to_string(argmax(logits)).c_str());
  if (arguments.size() > 2) save_tensors(arguments[2], {{"logits", logits}});

  // The new task: is an image upside down?
  const Tensor both = concat({images, flip(images, 1)});
  const Tensor labels = cast(arange(both.shape()[0]) >= images.shape()[0], int32);
  random::seed(1);
  nn::Dense head(2);
  optim::AdamW adam({.learning_rate = 1e-4});
  const auto step = trace([&](const Tensor& batch) {
    Tape tape;
    Tensor loss = losses::sparse_softmax_cross_entropy(head(net.features(batch)), labels);
    adam.minimize(tape, loss);
    return loss;
  });
  const auto first = step(both).item<float>();
  for (int i = 0; i < 10; ++i) step(both);
  expect(step(both).item<float>() < first / 2, "fine-tuning the last stage halves the loss");
}

}  // namespace

int main(int argc, char** argv) {
  return status_of([&] { example({argv + 1, argv + argc}); });
}
