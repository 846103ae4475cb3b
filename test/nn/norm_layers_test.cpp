#include <cmath>

#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

Tensor small_batch() { return tensor({{1.F}, {2.F}, {3.F}, {6.F}}); }

}  // namespace

TEST_CASE_METHOD(InGraph, "with a fed flag, batch norm's updates move it only in training") {
  const Tensor training = placeholder(boolean, {});
  nn::BatchNorm norm;
  const Tensor y = norm(small_batch(), training);
  norm(small_batch(), tensor(false));
  nn::BatchNorm frozen({.trainable = false});
  const Tensor unmoved = frozen(small_batch(), true);
  const auto updates = get_collection<Operation>(keys::update_ops);
  CHECK(updates.size() == 2);
  CHECK(frozen.trainable_variables().empty());
  session.initialize_remaining();
  const Tensor normalized = tensor({{-1.068892}, {-0.534446}, {0.}, {1.603338}});
  CHECK(near(session.run(y, {{training, tensor(true)}}), normalized));
  CHECK(near(session.run(unmoved), normalized));
  session.run(updates, {{training, tensor(false)}});
  CHECK(near(session.run(norm.variables()[2]), zeros({1})));
  session.run(updates, {{training, tensor(true)}});
  CHECK(near(session.run(y, {{training, tensor(false)}}),
             tensor({{0.957631}, {1.944879}, {2.932127}, {5.893871}})));
}

TEST_CASE_METHOD(InStore, "batch norm can keep statistics for each position") {
  nn::BatchNorm norm({.axes = {1, 2}});
  norm(reshape(small_batch(), {2, 2, 1}), true);
  CHECK(near(norm.variables()[2], tensor({{{0.02}, {0.04}}})));
  CHECK(refuses([] { nn::batch_norm(ones({2, 2}), true, {.axes = {1, -1}}); }, "is repeated"));
}

TEST_CASE_METHOD(InStore, "renormalization corrects toward running statistics, within limits") {
  nn::BatchNorm norm({.renorm = nn::Renorm(), .name = "n"});
  CHECK(near(norm(small_batch(), true), small_batch()));
  const std::vector<Variable> state(norm.variables().begin() + 3, norm.variables().end());
  CHECK(names_of(state) ==
        Names{"n/moving_variance:0", "n/moving_stddev:0", "n/renorm_mean:0", "n/renorm_stddev:0"});
  CHECK(near(concat({state.begin(), state.end()}), tensor({1.016498, 1.008711, 0.03, 1.008711})));
  CHECK(
      near(nn::batch_norm(small_batch(), true, {.renorm = {{.rmin = 0.5, .rmax = 1.5, .dmax = 1}}}),
           tensor({{-0.603339}, {0.198331}, {1.}, {3.405008}})));
}

TEST_CASE_METHOD(InStore, "batch norm takes virtual batches, and an adjustment") {
  nn::BatchNorm ghost({.virtual_batch_size = 2});
  CHECK(near(ghost(small_batch(), true), tensor({{-0.9995}, {-0.999875}, {0.9995}, {0.999875}})));
  CHECK(near(squeeze(ghost.variables()[3]), 1.015));
  CHECK(ghost(ones({3, 1}), false).shape() == Shape{3, 1});
  CHECK(refuses([] { nn::batch_norm(small_batch(), true, {.virtual_batch_size = 3}); }, "3"));
  nn::BatchNorm adjusted(
      {.adjustment = [](const Tensor&) { return std::pair(tensor(2.F), tensor(1.F)); }});
  CHECK(near(adjusted(small_batch(), false), small_batch() / std::sqrt(1.001)));
  CHECK(near(adjusted(small_batch(), true), tensor({{-1.137785}, {-0.068892}, {1.}, {4.206677}})));
}

TEST_CASE_METHOD(InStore, "an RMS norm learns one scale for each channel") {
  nn::RMSNorm norm({.epsilon = 0});
  const Tensor x = tensor({{1.F, -7.F}, {3.F, 3.F}});
  CHECK(near(norm(x), tensor({{0.2F, -1.4F}, {1.F, 1.F}})));
  REQUIRE(names_of(norm.variables()) == Names{"RMSNorm/gamma:0"});
  Tape tape;
  CHECK(near(tape.gradient(sum(norm(x)), norm.variables()[0]), tensor({1.2F, -0.4F})));
}

TEST_CASE_METHOD(InStore, "group, layer and instance norm keep no statistics") {
  const Tensor x = tensor({{{1.F, 3.F, 10.F, 30.F}}});
  CHECK(near(squeeze(nn::group_norm(x, {2})), tensor({-1, 1, -1, 1})));
  CHECK(near(squeeze(nn::layer_norm(x)), tensor({-0.872041, -0.697633, -0.087204, 1.656879})));
  CHECK(near(squeeze(nn::instance_norm(reshape(x, {1, 2, 2}))), tensor({{-1, -1}, {1, 1}})));
  CHECK(names_of(global_variables()) == Names{"GroupNorm/beta:0", "GroupNorm/gamma:0",
                                              "LayerNorm/beta:0", "LayerNorm/gamma:0",
                                              "InstanceNorm/beta:0", "InstanceNorm/gamma:0"});
  CHECK(near(squeeze(slim::layer_norm(reshape(x, {1, 2, 2}))),
             tensor({{-0.872041, -0.697633}, {-0.087204, 1.656879}})));
  CHECK(refuses([&] { nn::group_norm(x, {3}); }, "3 equal groups"));
  CHECK(refuses([&] { nn::group_norm(x); }, "32 equal groups"));
}

TEST_CASE_METHOD(InGraph, "batch norm has TensorFlow's gradient, and updates for each reuse") {
  const VariableScope sharing("net", {.reuse = Reuse::automatic});
  const Tensor x = constant(small_batch());
  const Tensor y = nn::batch_norm(x, true, {.name = "bn"});
  nn::batch_norm(x, true, {.name = "bn"});
  const auto updates = get_collection<Operation>(keys::update_ops);
  CHECK(updates.size() == 4);
  REQUIRE(global_variables().size() == 4);

  session.initialize_remaining();
  const Tensor slope = gradients(y, {x}, {.upstream = tensor({{1.F}, {0.F}, {0.F}, {0.F}})})[0];
  CHECK(near(session.run(slope), tensor({{0.248179}, {-0.209939}, {-0.133612}, {0.095371}})));
  session.run(updates);
  CHECK(near(session.run(global_variables()[2]), tensor({0.0597})));
}

TEST_CASE_METHOD(InStore, "renormalization follows the biased variance of images too") {
  nn::BatchNorm norm({.renorm = nn::Renorm()});
  norm(reshape(small_batch(), {4, 1, 1, 1}), true);
  CHECK(near(squeeze(norm.variables()[3]), 1.016498));
}

}  // namespace reel::test
