// Loads a classifier from an ONNX file, fine-tunes it, and hands it back as another.
// With MODEL.onnx and OUT.onnx as arguments it takes yours, and else makes a small one.
#include <iostream>

#include "expect.hpp"

using namespace reel;

namespace {

// It stands for a model from PyTorch, whose images have their channels first.
void write_classifier(const std::filesystem::path& path) {
  const auto network = trace([](const Tensor& images) {
    const Tensor features = relu(nn::conv(transpose(images, {0, 2, 3, 1}), 8, 3));
    return nn::dense(flatten(features), 4);
  });
  save_onnx(path, network, std::tuple(ones({1, 3, 6, 6})),
            {.inputs = {{"images", {{0, "batch"}}}}, .output_names = {"logits"}});
}

void fine_tune(const std::filesystem::path& from, const std::filesystem::path& to) {
  const Model model = load_model(from);
  const ModelSignature& ports = model.signatures.at("serving_default");
  const std::string input = ports.inputs.begin()->second;
  const std::string output = ports.outputs.begin()->second;

  // Your own data goes here.
  Shape shape = model.graph.tensor(input).shape();
  if (shape[0] == unknown) shape.set(0, 4);
  const Feeds batch{{input, random::normal(shape, {.seed = 1})}};
  const Tensor labels = arange(shape[0]);

  // The model is an ordinary graph, and its weights are variables.
  const Scope recording = model.graph.as_default();
  const Tensor loss = mean(sparse_softmax_cross_entropy(model.graph.tensor(output), labels));
  const Operation step = optim::Adam({.learning_rate = 1e-4}).minimize(loss);
  model.session.initialize_remaining();
  const auto before = model.session.run(loss, batch).item<float>();
  for (int i = 0; i < 20; ++i) model.session.run(step, batch);
  const auto after = model.session.run(loss, batch).item<float>();
  std::cout << "the loss fell from " << before << " to " << after << '\n';
  expect(after < before, "training lowers the loss");

  save_onnx(to, model.session, {output});
  expect(
      close_to(load_model(to).session.run(output, batch), model.session.run(output, batch), 1e-4),
      "the new file has the trained weights");
}

}  // namespace

int main(int argc, char** argv) {
  return status_of([&] {
    if (argc == 3) return fine_tune(argv[1], argv[2]);
    const Scratch folder;
    write_classifier(folder.path / "classifier.onnx");
    fine_tune(folder.path / "classifier.onnx", folder.path / "tuned.onnx");
  });
}
