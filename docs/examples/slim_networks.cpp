// Inception v3 and VGG-16 with TF-Slim's names, so that a Saver restores their old checkpoints.
#include "expect.hpp"

using namespace reel;

namespace {

struct Layer {
  std::string name;
  std::int64_t filters;
  PerAxis window = 1;
  int stride = 1;  // one of 2 has no padding
};

using Branch = std::function<Tensor(const Tensor&)>;

Branch convs(const std::vector<Layer>& layers) {
  return [=](const Tensor& input) {
    Tensor x = input;
    for (const auto& [name, filters, window, stride] : layers) {
      x = slim::conv2d(
          x, filters, window,
          {.strides = stride,
           .padding = stride == 2 ? Padding(Padding::valid) : slim::ConvOptions().padding,
           .name = name.starts_with("Conv") ? name : "Conv2d_" + name});
    }
    return x;
  };
}

Branch pooled(std::int64_t filters) {
  return [=](const Tensor& x) {
    return convs({{"0b_1x1", filters}})(avg_pool(x, 3, {1, Padding::same}));
  };
}

Branch forked(const Branch& stem, const Layer& left, const Layer& right) {
  return [=](const Tensor& x) {
    const Tensor y = stem(x);
    return concat({convs({left})(y), convs({right})(y)}, 3);
  };
}

Tensor shrunk(const Tensor& x) { return slim::max_pool2d(x, 3); }

Tensor mixed(const Tensor& x, const std::string& name, const std::vector<Branch>& branches) {
  const VariableScope scope("Mixed_" + name);
  std::vector<Tensor> outputs;
  for (const Branch& branch : branches) {
    const VariableScope own("Branch_" + std::to_string(outputs.size()));
    outputs.push_back(branch(x));
  }
  return concat(outputs, 3);
}

Tensor classes_from(const Tensor& x, const std::string& name) {
  return squeeze(slim::conv2d(x, 1000, 1, {.activation = {}, .normalizer = {}, .name = name}),
                 {1, 2});
}

// The logits, and the auxiliary ones. A few names are irregular in the checkpoints too.
std::pair<Tensor, Tensor> inception_v3(const Tensor& images, const nn::Training& training) {
  const VariableScope scope("InceptionV3");
  const OptionScope<slim::ConvOptions> normalized({.normalizer = [=](const Tensor& y) {
    return slim::batch_norm(y, {.training = training, .decay = 0.9997});
  }});
  const auto unpadded = [](const Tensor& y, const std::vector<Layer>& layers) {
    const OptionScope<slim::ConvOptions> valid({.padding = Padding::valid});
    return convs(layers)(y);
  };
  Tensor x = shrunk(
      convs({{"2b_3x3", 64, 3}})(unpadded(images, {{"1a_3x3", 32, 3, 2}, {"2a_3x3", 32, 3}})));
  x = shrunk(unpadded(x, {{"3b_1x1", 80}, {"4a_3x3", 192, 3}}));
  for (const std::string name : {"5b", "5c", "5d"}) {
    x = mixed(x, name,
              {convs({{"0a_1x1", 64}}),
               name == "5c" ? convs({{"0b_1x1", 48}, {"Conv_1_0c_5x5", 64, 5}})
                            : convs({{"0a_1x1", 48}, {"0b_5x5", 64, 5}}),
               convs({{"0a_1x1", 64}, {"0b_3x3", 96, 3}, {"0c_3x3", 96, 3}}),
               pooled(name == "5b" ? 32 : 64)});
  }
  x = mixed(x, "6a",
            {convs({{"1a_1x1", 384, 3, 2}}),
             convs({{"0a_1x1", 64}, {"0b_3x3", 96, 3}, {"1a_1x1", 96, 3, 2}}), shrunk});
  for (const auto& [name, n] : {std::pair("6b", 128), {"6c", 160}, {"6d", 160}, {"6e", 192}}) {
    x = mixed(x, name,
              {convs({{"0a_1x1", 192}}),
               convs({{"0a_1x1", n}, {"0b_1x7", n, {1, 7}}, {"0c_7x1", 192, {7, 1}}}),
               convs({{"0a_1x1", n},
                      {"0b_7x1", n, {7, 1}},
                      {"0c_1x7", n, {1, 7}},
                      {"0d_7x1", n, {7, 1}},
                      {"0e_1x7", 192, {1, 7}}}),
               pooled(192)});
  }
  const Tensor middle = x;
  x = mixed(x, "7a",
            {convs({{"0a_1x1", 192}, {"1a_3x3", 320, 3, 2}}),
             convs({{"0a_1x1", 192},
                    {"0b_1x7", 192, {1, 7}},
                    {"0c_7x1", 192, {7, 1}},
                    {"1a_3x3", 192, 3, 2}}),
             shrunk});
  for (const std::string name : {"7b", "7c"}) {
    x = mixed(x, name,
              {convs({{"0a_1x1", 320}}),
               forked(convs({{"0a_1x1", 384}}), {"0b_1x3", 384, {1, 3}},
                      {name == "7b" ? "0b_3x1" : "0c_3x1", 384, {3, 1}}),
               forked(convs({{"0a_1x1", 448}, {"0b_3x3", 384, 3}}), {"0c_1x3", 384, {1, 3}},
                      {"0d_3x1", 384, {3, 1}}),
               pooled(192)});
  }
  const Tensor auxiliary = [&] {
    const VariableScope own("AuxLogits");
    return classes_from(unpadded(avg_pool(middle, 5, {3}), {{"1b_1x1", 128}, {"2a_5x5", 768, 5}}),
                        "Conv2d_2b_1x1");
  }();
  const VariableScope own("Logits");
  return {classes_from(nn::dropout(avg_pool(x, 8), 0.2, training), "Conv2d_1c_1x1"), auxiliary};
}

Tensor vgg_16(const Tensor& images, const nn::Training& training) {
  Tensor x = images;
  const VariableScope scope("vgg_16");
  int stage = 0;
  for (const std::int64_t filters : {64, 128, 256, 512, 512}) {
    const auto layer = [&](const Tensor& y, const std::string& name) {
      return slim::conv2d(y, filters, 3, {.name = name});
    };
    ++stage;
    x = slim::max_pool2d(slim::repeat(x, stage < 3 ? 2 : 3, "conv" + std::to_string(stage), layer),
                         2);
  }
  x = nn::dropout(slim::conv2d(x, 4096, 7, {.padding = Padding::valid, .name = "fc6"}), 0.5,
                  training);
  return classes_from(nn::dropout(slim::conv2d(x, 4096, 1, {.name = "fc7"}), 0.5, training), "fc8");
}

void example() {
  const InteractiveSession session;
  const Tensor logits = inception_v3(ones({1, 299, 299, 3}), false).first;
  const std::vector<Variable> inception = global_variables();
  const auto has = [](const std::string& scope, const std::string& text) {
    return nn::summarize(global_variables(scope)).find(text) != std::string::npos;
  };
  expect(has("InceptionV3", "388 variables hold 27179376 values"), "Inception's size");
  expect(global_variables(Pattern{".*moving_mean"}).size() == 96 && !has("InceptionV3", "gamma"),
         "its batch norms");
  expect(inception[0].name() == "InceptionV3/Conv2d_1a_3x3/weights:0", "its first name");
  session.initialize(inception);
  expect(session.run(logits).shape() == Shape{1, 1000}, "it runs");

  vgg_16(placeholder(float32, {1, 224, 224, 3}), false);
  expect(has("vgg_16", "32 variables hold 138357544 values"), "VGG's size");
  expect(global_variables("vgg_16")[0].name() == "vgg_16/conv1/conv1_1/weights:0" &&
             has("vgg_16/fc6", "[7, 7, 512, 4096]"),
         "its names");
}

}  // namespace

int main() { return status_of(example); }
