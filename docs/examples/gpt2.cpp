// Continues a text's token ids with GPT-2, a token at a time, with a cache of keys and values.
//
//   gpt2 FOLDER 464,3139,286 [LOGITS.npy]
//
// FOLDER has the model.safetensors of distilbert/distilgpt2, or of another GPT-2.
#include <sstream>

#include "expect.hpp"

using namespace reel;

namespace {

class GPT2 {
 public:
  explicit GPT2(const std::filesystem::path& folder)
      : file_(folder / "model.safetensors"),
        prefix_(file_.contains("wte.weight") ? "" : "transformer."),
        tokens_(read("wte.weight")),
        positions_(read("wpe.weight")) {
    const nn::TransformerOptions options{
        .activation = [](const Tensor& x) { return gelu_tanh(x); }};
    for (std::string name = "h.0."; file_.contains(prefix_ + name + "ln_1.weight");
         name = "h." + std::to_string(blocks_.size()) + ".") {
      constexpr int head_depth = 64;
      const std::int64_t width = tokens_.shape()[1];
      load(blocks_.emplace_back(width / head_depth, 4 * width, options), name);
    }
    caches_.resize(blocks_.size());
  }

  // The logits after each of `ids`, which follow those of earlier calls.
  Tensor operator()(const Tensor& ids) {
    if (seen_ + ids.size() > positions_.shape()[0]) {
      throw InvalidArgument("the text is longer than the model's context");
    }
    Tensor x = gather(tokens_, ids) + positions_(Slice{seen_, seen_ + ids.size()});
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      x = blocks_[i](x, false, {.causal = true, .cache = &caches_[i]});
    }
    seen_ += ids.size();
    return matmul(layer_norm(x, read("ln_f.weight"), read("ln_f.bias"), 1e-5), transpose(tokens_));
  }

  void forget() {
    caches_.assign(blocks_.size(), {});
    seen_ = 0;
  }

 private:
  Tensor read(const std::string& key) const { return file_.read(prefix_ + key); }

  // In the order of the block's variables. The file has query, key and value side by side.
  void load(nn::TransformerBlock& block, const std::string& name) const {
    const std::vector<Tensor> kernels = split(read(name + "attn.c_attn.weight"), 3, 1);
    const std::vector<Tensor> biases = split(read(name + "attn.c_attn.bias"), 3);
    std::vector<Tensor> values{read(name + "ln_1.bias"), read(name + "ln_1.weight")};
    for (int i = 0; i < 3; ++i) values.insert(values.end(), {kernels[i], biases[i]});
    for (const char* key :
         {"attn.c_proj.weight", "attn.c_proj.bias", "ln_2.bias", "ln_2.weight", "mlp.c_fc.weight",
          "mlp.c_fc.bias", "mlp.c_proj.weight", "mlp.c_proj.bias"}) {
      values.push_back(read(name + key));
    }
    block(tokens_(Slice{0, 1}));
    for (std::size_t i = 0; i < values.size(); ++i) block.variables()[i].assign(values[i]);
  }

  CheckpointReader file_;
  std::string prefix_;
  Tensor tokens_;
  Tensor positions_;
  std::vector<nn::TransformerBlock> blocks_;
  std::vector<nn::KeyValueCache> caches_;
  std::int64_t seen_ = 0;
};

void example(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2) throw InvalidArgument("usage: gpt2 FOLDER ID,ID,... [LOGITS.npy]");
  std::vector<std::int64_t> ids;
  std::istringstream text(arguments[1]);
  for (std::int64_t id = 0; text >> id; text.ignore()) ids.push_back(id);
  if (ids.empty() || !text.eof()) {
    throw InvalidArgument("token ids are numbers with commas between, not " + arguments[1]);
  }

  GPT2 model(arguments[0]);
  std::vector<Tensor> logits{model(tensor(ids))};
  for (int i = 0; i < 20; ++i) {
    ids.push_back(argmax(logits.back()(-1)).item<std::int64_t>());
    logits.push_back(model(tensor({ids.back()})));
  }
  print(tensor(ids));
  if (arguments.size() > 2) save_tensors(arguments[2], {{"logits", concat(logits)}});
  model.forget();
  expect(close_to(model(tensor(ids)), concat(logits), 1e-3),
         "the cache gives the logits of the whole text");
}

}  // namespace

int main(int argc, char** argv) {
  return status_of([&] { example({argv + 1, argv + argc}); });
}
