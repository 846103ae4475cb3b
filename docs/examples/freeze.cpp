// Trains a network with batch norm, and freezes it from its files, without the model's code.
#include "expect.hpp"

using namespace reel;

namespace {

Tensor train_and_save(const Tensor& batch, const std::filesystem::path& prefix) {
  const InteractiveSession session;
  const Tensor images = placeholder(float32, {unknown, 6, 6, 1}, "images");
  const Tensor training = placeholder(boolean, {}, "training");
  const DeviceScope device("/cpu:0");
  const Tensor features = relu(nn::batch_norm(nn::conv(images, 4, 3), training));
  const Tensor embeddings = identity(nn::dense(flatten(features), 3), "embeddings");
  const Operation step = optim::Adam().minimize(mean(square(embeddings - 1)));
  session.initialize_remaining();
  for (int i = 0; i < 20; ++i) session.run(step, {{images, batch}, {training, tensor(true)}});
  Saver({.with_graph = true}).save(session, prefix);
  return session.run(embeddings, {{images, batch}, {training, tensor(false)}});
}

void example() {
  const Scratch folder;
  const Tensor batch = random::normal({4, 6, 6, 1});
  const Tensor expected = train_and_save(batch, folder.path / "model");

  const Model trained = load_model(folder.path / "model.meta", {.checkpoint = folder.path});
  export_graph(
      freeze(trained.session, {"embeddings:0"}, {.fixed = {{"training:0", tensor(false)}}}))
      .save(folder.path / "frozen.pb");

  const std::string text = GraphFile::load(folder.path / "frozen.pb").text();
  expect(text.find("VarHandleOp") == std::string::npos &&
             text.find("op: \"Assign") == std::string::npos,
         "it has no state");
  expect(
      close_to(
          load_model(folder.path / "frozen.pb").session.run("embeddings:0", {{"images:0", batch}}),
          expected),
      "it gives the inference output");
}

}  // namespace

int main() { return status_of(example); }
