#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "Slim's layers have its names and defaults") {
  const Tensor x = placeholder(float32, {1, 17, 19, 3});
  const Tensor first = slim::conv2d(x, 13, {7, 5}, {.outputs_collection = "ends", .name = "conv1"});
  const Tensor y = slim::conv2d(concat({first, slim::conv2d(x, 23, 1)}, 3), 29, 3, {.strides = 2});
  CHECK(Operation(first).name() == "conv1/Relu");
  CHECK(y.shape() == Shape{1, 9, 10, 29});
  CHECK(slim::max_pool2d(y, 3).shape() == Shape{1, 4, 4, 29});
  CHECK(get_collection<slim::NamedOutput>("ends").at(0).name == "conv1");
  slim::repeat(ones({1, 2}), 2, "r", [](const Tensor& h, const std::string& name) {
    return slim::fully_connected(h, 2, {.biases_initializer = {}, .name = name});
  });
  slim::fully_connected(
      ones({1, 2}), 3,
      {.weights_initializer = init::ones(), .weights_regularizer = regularizers::l2(0.5)});
  CHECK(names_of(get_collection<Variable>(keys::model_variables)) ==
        Names{"conv1/weights:0", "conv1/biases:0", "Conv/weights:0", "Conv/biases:0",
              "Conv_1/weights:0", "Conv_1/biases:0", "r/r_1/weights:0", "r/r_2/weights:0",
              "fully_connected/weights:0", "fully_connected/biases:0"});
  CHECK(names_of(slim::variables_to_restore({"Conv", "r"}, {"r/r_1", "Conv/biases"})) ==
        Names{"Conv/weights:0", "r/r_2/weights:0"});
  session.initialize_remaining();
  CHECK(near(session.run(regularization_loss()), 1.5));
  CHECK(global_variables("Conv_1/weights").at(0).shape() == Shape{3, 3, 36, 29});
  CHECK(near(squeeze(slim::avg_pool2d(reshape(arange(4.), {1, 2, 2, 1}), 2)), 1.5));
}

TEST_CASE_METHOD(InGraph, "a normalizer takes the place of the biases") {
  const Tensor x = reshape(tensor({1.F, 2.F, 3.F, 6.F}), {4, 1, 1, 1});
  const Tensor y = slim::conv2d(
      x, 1, 1,
      {.normalizer =
           [](const Tensor& h) { return slim::batch_norm(h, {.updates_in_place = true}); },
       .weights_initializer = init::ones()});
  const auto made = get_collection<Variable>(keys::model_variables);
  CHECK(names_of(made) == Names{"Conv/weights:0", "Conv/BatchNorm/beta:0",
                                "Conv/BatchNorm/moving_mean:0",
                                "Conv/BatchNorm/moving_variance:0"});
  CHECK(get_collection<Operation>(keys::update_ops).empty());
  session.initialize_remaining();
  session.run(y);
  CHECK(near(concat(session.run({made[2], made[3]})), tensor({0.003, 1.003667})));
}

TEST_CASE("option scopes add up, lose to what is given, and can be entered again") {
  slim::BatchNormOptions captured;
  {
    const OptionScope<slim::BatchNormOptions> outer({.decay = 0.5, .scale = true});
    const OptionScope<slim::BatchNormOptions> inner({.decay = 0.25});
    const OptionScope<nn::DenseOptions> dense({.activation = relu});
    captured = {};
    CHECK(captured.decay == 0.25);
    CHECK(captured.scale);
    CHECK_FALSE(slim::BatchNormOptions{.scale = false}.scale);
    CHECK(nn::DenseOptions().activation);
    CHECK_FALSE(nn::DenseOptions{.activation = {}}.activation);
    CHECK_FALSE(nn::ConvOptions().activation);
  }
  CHECK(slim::BatchNormOptions().decay == 0.999);
  const OptionScope again(captured);
  CHECK(slim::BatchNormOptions().decay == 0.25);
}

TEST_CASE_METHOD(InStore, "Slim's batch norm makes gamma on request, ahead of beta") {
  const Tensor y = slim::batch_norm(tensor({{1.F}, {2.F}, {3.F}, {6.F}}), {.scale = true});
  CHECK(near(squeeze(y), tensor({-1.068892, -0.534446, 0., 1.603338})));
  CHECK(names_of(global_variables()) == Names{"BatchNorm/gamma:0", "BatchNorm/beta:0",
                                              "BatchNorm/moving_mean:0",
                                              "BatchNorm/moving_variance:0"});
}

}  // namespace reel::test
