// Layers made of layers, and the small layers and losses.
#include <numbers>

#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

struct Residual : nn::Layer {
  Tensor operator()(const Tensor& x) {
    const Building building(*this, "", "residual");
    if (building) {
      gain = get_variable("gain", {}, {.initializer = init::constant(2)});
      get_variable("calls", {}, {.trainable = false});
    }
    return x + gain * inner(x);
  }

  Variable gain;
  nn::Dense inner{2,
                  {.kernel_initializer = init::ones(), .kernel_regularizer = regularizers::l2(1)}};
};

}  // namespace

TEST_CASE_METHOD(InGraph, "a layer of your own has its weights and those of the layers in it") {
  const Folder folder;
  Residual layer;
  CHECK(layer.variables().empty());
  const Tensor y = layer(layer(ones({1, 2})));
  CHECK(names_of(layer.variables()) == Names{"residual/gain:0", "residual/calls:0",
                                             "residual/dense/kernel:0", "residual/dense/bias:0"});
  CHECK(layer.trainable_variables().size() == 3);
  CHECK(get_collection<Tensor>(keys::regularization_losses).size() == 1);
  session.initialize_remaining();
  CHECK(near(session.run(y), full({1, 2}, 25)));
  ObjectSaver saver;
  saver.track("net", layer);
  CHECK(CheckpointReader(saver.save(session, folder / "c"))
            .contains("net/dense/kernel/.ATTRIBUTES/VARIABLE_VALUE"));
}

TEST_CASE_METHOD(InStore, "a sequence of layers passes the training flag on, and is summarized") {
  nn::Sequential net(
      nn::Conv(4, 3), nn::BatchNorm({.center = false, .scale = false}), relu, nn::MaxPool{2},
      nn::Dropout(0.5), [](const Tensor& x) { return flatten(x); },
      nn::Dense(3, {.use_bias = false}));
  const Tensor x = noise({2, 6, 6, 1}, -1, 1, float32);
  CHECK(same(net(x), net(x)));
  CHECK_FALSE(near(net(x, true), net(x, true)));
  CHECK(nn::summarize(net.variables()) ==
        "sequential/conv2d/kernel                        float32[3, 3, 1, 4]          36\n"
        "sequential/conv2d/bias                          float32[4]                    4\n"
        "sequential/batch_normalization/moving_mean      float32[4]                    4  not "
        "trainable\n"
        "sequential/batch_normalization/moving_variance  float32[4]                    4  not "
        "trainable\n"
        "sequential/dense/kernel                         float32[16, 3]               48\n"
        "5 variables hold 96 values, of which 88 are trainable\n");
}

TEST_CASE_METHOD(InStore, "the other layers have TensorFlow's names and shapes") {
  CHECK(nn::conv_transpose(ones({1, 4, 4, 3}), 2, 3, {.strides = 2, .padding = Padding::same})
            .shape() == Shape{1, 8, 8, 2});
  CHECK(nn::depthwise_conv(ones({1, 4, 4, 3}), 2, 3).shape() == Shape{1, 2, 2, 6});
  CHECK(nn::embedding(tensor({{1, 4}}), 5, 3).shape() == Shape{1, 2, 3});
  CHECK(near(nn::PReLU()(tensor({-1.F, 2.F})), tensor({0, 2})));
  CHECK(near(nn::crelu(tensor({-1.F, 2.F})), tensor({0, 2, 1, 0})));
  CHECK(
      near(nn::Attention()(tensor({{1.F, 0.F}}), eye(2), eye(2)), tensor({{0.731059, 0.268941}})));
  CHECK(names_of(global_variables()) ==
        Names{"conv2d_transpose/kernel:0", "conv2d_transpose/bias:0",
              "depthwise_conv2d/depthwise_kernel:0", "depthwise_conv2d/bias:0",
              "embedding/embeddings:0", "p_re_lu/alpha:0", "attention/scale:0"});
  CHECK(global_variables()[0].shape() == Shape{3, 3, 2, 3});
  CHECK(refuses([] { nn::Dense(0); }, "at least 1"));
  CHECK(global_variables()[5].shape() == Shape{2});
  CHECK(global_variables()[6].shape() == Shape{});
}

TEST_CASE("windows and activations give TensorFlow's numbers") {
  const Tensor row = reshape(tensor({1.F, 2.F, 3.F, 4.F}), {1, 4, 1});
  CHECK(near(squeeze(conv(row, ones({3, 1, 1}), {2, Padding::same})), tensor({6, 7})));
  CHECK(near(squeeze(conv(row, reshape(tensor({1.F, 10.F}), {2, 1, 1}), {1, Padding::same})),
             tensor({21, 32, 43, 4})));
  CHECK(near(squeeze(nn::AvgPool{3, {1, Padding::same}}(row)), tensor({1.5, 2., 3., 3.5})));
  CHECK(near(squeeze(nn::MaxPool{3, {1, Padding::same}}(-row)), tensor({-1, -1, -2, -3})));
  const Tensor x = tensor({-1.F, 2.F});
  CHECK(near(stack({selu(x), elu(x), leaky_relu(x)}),
             tensor({{-1.111331, 2.101402}, {-0.632121, 2.}, {-0.2, 2.}})));
  CHECK(near(l2_normalize(tensor({{3.F, 4.F}, {0.F, 0.F}, {1e-7F, 0.F}})),
             tensor({{0.6, 0.8}, {0., 0.}, {0.1, 0.}})));
  CHECK(near(l2_normalize(tensor({{3.F, 1.F}, {4.F, 0.F}}), tensor({0})),
             tensor({{0.6, 1.}, {0.8, 0.}})));
}

TEST_CASE_METHOD(InGraph, "dropout is off by default, and follows a fed flag") {
  const Tensor x = ones({1000});
  const Tensor flag = placeholder(boolean, {});
  const Tensor y = nn::dropout(x, 0.2, flag);
  CHECK(same(nn::Dropout(0.2)(x), x));
  CHECK(same(session.run(y, {{flag, tensor(false)}}), x));
  const Tensor dropped = session.run(y, {{flag, tensor(true)}});
  CHECK(near(session.run(unique(dropped).values), tensor({0., 1.25})));
  CHECK(near(session.run(mean(dropped)), 1, 0.1));
  CHECK(refuses([] { nn::Dropout(1); }, "[0, 1)"));
}

TEST_CASE_METHOD(InGraph, "weighted losses divide by their nonzero weights, and are collected") {
  const Tensor errors = tensor({1.F, 2.F, 3.F});
  CHECK(near(losses::mean_squared_error(errors, zeros({3}), tensor({1, 0, 2})), 9.5));
  CHECK(near(losses::absolute_difference(errors, zeros({3})), 2));
  CHECK(near(losses::huber(errors, zeros({3})), 1.5));
  CHECK(near(losses::sparse_softmax_cross_entropy(tensor({{1000.F, 0.F}}), tensor({0})), 0));
  CHECK(near(losses::softmax_cross_entropy(tensor({{1000.F, 0.F}}), tensor({{1.F, 0.F}}), {}, 0.2),
             100));
  CHECK(near(losses::sigmoid_cross_entropy(tensor({1000.F}), tensor({0.F})), 1000));
  get_variable("v", {2}, {.initializer = init::constant(-3), .regularizer = regularizers::l1(1)});
  session.initialize_remaining();
  CHECK(near(session.run(losses::total()), 1119));
  CHECK(refuses([&] { losses::mean_squared_error(errors, zeros({3, 1})); }, "the labels"));
}

TEST_CASE_METHOD(InStore, "attention in heads is that of each head alone") {
  nn::MultiHeadAttention layer(2);
  const Tensor x = noise({3, 4});
  const Tensor y = layer(x);
  const std::vector<Variable>& w = layer.variables();
  Tensors heads;
  for (const Slice own : {Slice{0, 2}, Slice{2, 4}}) {
    const auto projected = [&](int i) { return matmul(x, w[i])(Slice{}, own); };
    heads.push_back(
        matmul(softmax(matmul(projected(0), transpose(projected(2))) / std::numbers::sqrt2),
               projected(4)));
  }
  CHECK(near(y, matmul(concat(heads, 1), w[6])));
  CHECK(refuses([] { nn::MultiHeadAttention(3)(ones({1, 4})); }, "a multiple of 3"));
}

TEST_CASE_METHOD(InStore, "a transformer block gives the same a position at a time, with a cache") {
  nn::TransformerBlock block(2, 8, {.norm_first = GENERATE(false, true)});
  const Tensor x = noise({2, 5, 4});
  const Tensor whole = block(x, false, {.causal = true});
  nn::KeyValueCache cache;
  for (const Slice next : {Slice{0, 2}, Slice{2, 4}, Slice{4, 5}}) {
    CHECK(near(block(x(Slice{}, next), false, {.causal = true, .cache = &cache}),
               whole(Slice{}, next)));
  }
  CHECK(near(block(x, false, {.mask = broadcast_to(tril(ones({5, 5})) > 0, {2, 5, 5})}), whole));
  CHECK(block.variables().size() == 16);
}

TEST_CASE_METHOD(InStore, "a pruned layer computes with its mask, which follows a schedule") {
  const VariableScope pruned("net", {.reuse = Reuse::automatic, .custom_getter = nn::masked});
  const Tensor weights = tensor({{1.F}, {-2.F}, {3.F}, {4.F}});
  const auto net = [&] {
    return nn::dense(ones({1, 4}), 1, {.kernel_initializer = init::constant(weights), .name = "d"});
  };
  CHECK(near(sum(net() + net()), 12));
  CHECK(names_of(global_variables()) ==
        Names{"net/d/kernel:0", "net/d/mask:0", "net/d/threshold:0", "net/d/bias:0"});
  for (const char* key : {keys::masks, keys::thresholds, keys::masked_weights, keys::kernels}) {
    CHECK(get_collection<Variable>(key).size() == 1);
  }
  CHECK(near(nn::target_sparsity(tensor(50)), 0.4375));
  nn::update_masks(tensor(101));
  CHECK(near(global_variables()[2], 0));
  nn::update_masks(tensor(100));
  CHECK(near(global_variables()[2], 0.2));
  nn::update_masks(tensor(100), {.decay = 0});
  Tape tape;
  CHECK(near(tape.gradient(net(), global_variables()[0]), tensor({{0}, {0}, {1}, {1}})));
  CHECK(near(nn::target_sparsity(tensor({-5, 200})), tensor({0., 0.5})));
}

TEST_CASE_METHOD(
    InStore, "a layer has the layers that were built before it, and those that it calls later") {
  const Folder folder;
  struct Late : nn::Layer {
    Tensor operator()(const Tensor& x, bool both) {
      const Building building(*this, "", "late");
      return both ? second(first(x)) : first(x);
    }
    nn::Dense first{2};
    nn::Dense second{2};
  } net;
  const Tensor x = ones({1, 2});
  net.first(x);
  net(x, false);
  net(x, true);
  CHECK(names_of(net.variables()) ==
        Names{"dense/kernel:0", "dense/bias:0", "late/dense/kernel:0", "late/dense/bias:0"});
  ObjectSaver saver;
  saver.track("net", net);
  CHECK(CheckpointReader(saver.save(folder / "c")).keys().size() == 4 + 2);
}

TEST_CASE_METHOD(InStore, "a function layer inside a layer keeps its weights") {
  nn::Sequential net([](const Tensor& x) { return nn::dense(x, 2); }, nn::Dense(2),
                     [](const Tensor& x) { return nn::dense(x, 1); });
  const Tensor first = net(ones({1, 3}));
  CHECK(same(net(ones({1, 3})), first));
  CHECK(same(trace([&](const Tensor& x) { return net(x); })(ones({1, 3})), first));
  CHECK(global_variables().size() == 6);
}

TEST_CASE_METHOD(InStore, "float16 layers can keep float32 weights") {
  const VariableScope mixed("net", {.custom_getter = nn::float32_weights});
  nn::Dense dense(1);
  Tape tape;
  const Tensor y = dense(ones({1, 2}, float16));
  CHECK(y.dtype() == float16);
  CHECK(same(tape.gradient(y, dense.variables()[0]), ones({2, 1})));
  CHECK(near(regularizers::l2(1e-4)(ones({300, 300}, float16)), 4.5, 1e-3));
}

TEST_CASE("an example of weight 0 may be padding") {
  const Tensor weights = tensor({1, 0});
  CHECK(near(grad([&](const Tensor& y) {
               return losses::mean_squared_error(y, tensor({0.F, nan}), weights);
             })(ones({2})),
             tensor({2, 0})));
  CHECK(near(losses::sparse_softmax_cross_entropy(zeros({2, 2}), tensor({0, -1}), weights),
             0.693147));
  CHECK(near(metrics::HitRate(1).update(ones({2, 3}), tensor({0, -1}), weights), 1));
}

}  // namespace reel::test
