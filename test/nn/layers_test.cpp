#include "support/support.hpp"

namespace reel::test {

TEST_CASE_METHOD(InStore, "a dense layer acts on the last axis and keeps its variables") {
  nn::Dense layer(4, {.activation = relu,
                      .kernel_initializer = init::ones(),
                      .bias_initializer = init::constant(-1)});
  CHECK(layer.variables().empty());
  CHECK(same(layer(ones({2, 5, 3})), full({2, 5, 4}, 2.F)));
  CHECK(same(layer(-ones({3})), zeros({4})));
  nn::dense(ones({1, 2}), 1, {.use_bias = false});
  CHECK(names_of(store.variables()) == Names{"dense/bias:0", "dense/kernel:0", "dense_1/kernel:0"});
  CHECK(refuses([&] { layer(ones({1, 6})); }, "\"dense/kernel:0\" was built for 3 channels"));
}

TEST_CASE_METHOD(InStore, "a convolution layer has TensorFlow's shapes and names") {
  nn::Conv layer(13, {7, 5});
  CHECK(layer(ones({1, 17, 19, 3})).shape() == Shape{1, 11, 15, 13});
  CHECK(layer.variables()[0].name() == "conv2d/kernel:0");
  CHECK(layer.variables()[0].shape() == Shape{7, 5, 3, 13});
  CHECK(refuses([&] { layer(ones({1, 17, 19, 6})); }, "built for 3 channels"));
  const Tensor row = tensor({{{1.F}, {2.F}, {3.F}, {4.F}}});
  CHECK(same(nn::conv(row, 1, 3,
                      {.strides = 2, .padding = Padding::same, .kernel_initializer = init::ones()}),
             tensor({{{6.F}, {7.F}}})));
  CHECK(global_variables("conv1d").size() == 2);
}

TEST_CASE_METHOD(InStore, "batch norm trains on the batch and infers from its averages") {
  const Tensor batch = tensor({{1.F}, {2.F}, {3.F}, {6.F}});
  nn::BatchNorm layer;
  CHECK(near(flatten(layer(batch, true), 0), tensor({-1.068892F, -0.534446F, 0.F, 1.603338F})));
  CHECK(names_of(layer.variables()) ==
        Names{"batch_normalization/gamma:0", "batch_normalization/beta:0",
              "batch_normalization/moving_mean:0", "batch_normalization/moving_variance:0"});
  CHECK(trainable_variables().size() == 2);
  CHECK(near(layer.variables()[2], tensor({0.03F})));
  CHECK(near(layer.variables()[3], tensor({1.025F})));
  CHECK(
      near(flatten(layer(batch, false), 0), tensor({0.957631F, 1.944879F, 2.932127F, 5.893871F})));

  const auto moving_variance = [](const Tensor& x, const nn::BatchNormOptions& options) {
    nn::BatchNorm fresh(options);
    fresh(x, true);
    return fresh.variables().back().read()(0);
  };
  CHECK(near(moving_variance(reshape(batch, {4, 1, 1, 1}), {.center = false, .scale = false}),
             1.036667));
  CHECK(near(moving_variance(ones({1, 1, 1, 1}), {}), 0.99));
  CHECK(near(moving_variance(batch, {.trainable = false}), 1));
}

TEST_CASE("in a graph, a training step runs the batch-norm updates that its loss owes") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {unknown, 1, 1, 1});
  nn::BatchNorm used;
  nn::BatchNorm unrelated;
  const Tensor loss = sum(square(used(x, true)));
  unrelated(placeholder(float32, {unknown, 1}), true);
  const Operation train = optim::SGD().minimize(loss);
  CHECK(get_collection<Operation>(keys::update_ops).size() == 4);

  const Session session(graph);
  session.run(global_variables_initializer());
  const Feeds feeds = {{x, reshape(tensor({1.F, 2.F, 3.F, 6.F}), {4, 1, 1, 1})}};
  session.run(loss, feeds);
  CHECK(near(session.run(used.variables()[3]), tensor({1.F})));
  session.run(train, feeds);
  CHECK(near(session.run(used.variables()[3]), tensor({1.036667F})));
}

TEST_CASE_METHOD(InStore, "an empty batch leaves batch norm as it was") {
  nn::BatchNorm layer;
  Tape tape;
  optim::SGD().minimize(tape, layer(zeros({0, 2}), true));
  CHECK(same(layer.variables()[0], ones({2})));
  CHECK(same(layer.variables()[2], zeros({2})));
}

TEST_CASE("a step from a tape runs a graph's batch-norm updates too") {
  const Graph graph;
  const Scope recording = graph.as_default();
  nn::BatchNorm layer;
  Tape tape;
  const Operation train = optim::SGD().minimize(tape, layer(tensor({{4.F}, {6.F}}), true));
  const Session session(graph);
  session.run(global_variables_initializer());
  session.run(train);
  CHECK(near(session.run(layer.variables()[2]), tensor({0.05F})));
}

TEST_CASE_METHOD(InStore, "a layer that is moved or assigned to still means the same variables") {
  const Tensor x = ones({1, 1});
  std::vector<nn::Dense> layers;
  layers.emplace_back(1, nn::DenseOptions{.use_bias = false})(x);
  const Variable kernel = layers[0].variables()[0];
  while (layers.size() < 40) layers.emplace_back(2);
  layers[39] = std::move(layers[0]);
  nn::Dense moved = std::move(layers[39]);
  moved.variables()[0].assign(full({1, 1}, 3.F));
  {
    Tape tape;
    optim::SGD({.learning_rate = 0.25}).minimize(tape, moved(x) + moved(x));
  }
  CHECK(near(squeeze(kernel), 2.5));
  CHECK(near(squeeze(moved(x)), 2.5));
  const Folder folder;
  CHECK(same(CheckpointReader(Saver().save(folder / "m")).read("dense/kernel"), kernel));
}

TEST_CASE("one seed and thread count give the same bits a hundred steps on") {
  const Threads threads(2);
  const auto train = [] {
    const InStore opened;
    random::seed(5);
    optim::Adam adam;
    nn::Conv features(16, 3, {.activation = relu});
    nn::BatchNorm norm;
    nn::Dense head(4);
    for (int step = 0; step < 100; ++step) {
      Tape tape;
      const Tensor logits =
          head(flatten(max_pool(norm(features(random::normal({16, 18, 18, 3})), true), 2)));
      adam.minimize(tape, mean(sparse_softmax_cross_entropy(logits, random::integers({16}, 0, 4))));
    }
    return features.variables()[0].read();
  };
  CHECK(same(train(), train()));
}

TEST_CASE("a dense layer needs to know its input's last extent") {
  const InteractiveSession session;
  CHECK(refuses([] { nn::dense(placeholder(float32, {2, unknown}), 4); },
                "the last extent of the input must be known"));
  CHECK(global_variables().empty());
}

TEST_CASE_METHOD(InStore, "a step keeps the kernels of layers to their constraint") {
  const Constraint positive = [](const Tensor& w) { return relu(w); };
  const Initializer glorot = init::glorot_uniform();
  nn::Sequential net(nn::Conv(2, 1, {.kernel_initializer = glorot, .kernel_constraint = positive}),
                     nn::Dense(2, {.kernel_constraint = positive}));
  Tape tape;
  optim::SGD({10}).minimize(tape, losses::weighted(net(ones({1, 2, 8}))));
  for (const int kernel : {0, 2}) CHECK(number(min(net.variables()[kernel])) >= 0);
}

TEST_CASE_METHOD(InStore, "a layer runs on computed weights, and is differentiated through them") {
  nn::Dense line(1, {.use_bias = false, .kernel_initializer = init::ones()});
  const auto loss = [&] { return sum(square(line(ones({1, 1})))); };
  const auto replayed = trace(loss);
  CHECK(near(replayed(), 1));
  const Variable w = line.variables()[0];

  // After a step of 0.1 the weight is 0.8 w, and the loss 0.64 w^2.
  const auto slope_after_step = [&] {
    Tape outer;
    Tape inner;
    const Tensor stepped = w - 0.1 * inner.gradient(loss(), w);
    const ValueScope adapted({w}, {stepped});
    return sum(outer.gradient(loss(), w));
  };
  CHECK(near(slope_after_step(), 1.28));
  CHECK(near(trace(slope_after_step)(), 1.28));
  {
    const ValueScope tripled({w}, {3 * w});
    const ValueScope nested({}, {});
    CHECK(near(replayed(), 9));
  }
  CHECK(near(replayed(), 1));
  CHECK(refuses([&] { const ValueScope bad({w}, {}); }, "1 variables and 0 values"));
  CHECK(refuses([&] { const ValueScope bad({w}, {ones({2})}); }, "its value is float32[2]"));
}

TEST_CASE_METHOD(InStore, "a layer is shared by reference, and never copied") {
  STATIC_REQUIRE_FALSE(std::is_copy_constructible_v<nn::Dense>);
  STATIC_REQUIRE_FALSE(std::is_copy_constructible_v<nn::Sequential>);
  nn::Dense tied(1, {.kernel_initializer = init::constant(-2)});
  nn::Sequential twice(std::ref(tied), nn::LeakyReLU{0.5}, std::ref(tied));
  CHECK(near(sum(twice(ones({1, 1}))), 2));
  CHECK(names_of(twice.variables()) == names_of(tied.variables()));
}

}  // namespace reel::test
