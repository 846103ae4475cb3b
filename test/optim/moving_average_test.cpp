#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "an average starts at its variable, or at zero for a tensor") {
  const Variable w = get_variable("w", {}, {.initializer = init::constant(10)});
  optim::MovingAverage averages({0.9});
  CHECK_FALSE(averages.average(w).defined());
  const VariableScope reusing(current_variable_scope(), {.reuse = Reuse::yes});
  const Operation update = averages.apply();
  averages.apply({{w}});
  const Tensor of_five = averages.apply("five", tensor(5.F));
  CHECK(names_of(global_variables()) ==
        Names{"w:0", "w/ExponentialMovingAverage:0", "five/ExponentialMovingAverage:0"});
  CHECK(names_of(get_collection<Variable>(keys::moving_average_variables)) == Names{"w:0"});
  CHECK(trainable_variables().size() == 1);
  session.run(global_variables_initializer());
  session.assign(w, tensor(20.F));
  for (const auto& [of_w, of_tensor] : {std::pair(11., 0.5), std::pair(11.9, 0.95)}) {
    const Tensors values = session.run({update, averages.average(w), of_five});
    CHECK(near(values[1], of_w));
    CHECK(near(values[2], of_tensor));
  }
  CHECK(refuses([&] { averages.apply("count", tensor(1)); }, "floating-point"));
}

TEST_CASE_METHOD(InStore, "an average can be corrected for its start, or decay less at first") {
  optim::MovingAverage debiased({.decay = 0.9, .zero_debias = true});
  CHECK(near(debiased.apply("x", tensor(5.F)), 5));
  CHECK(near(debiased.apply("x", tensor(10.F)), 7.631578));
  CHECK(names_of(global_variables()) == Names{"x/ExponentialMovingAverage:0",
                                              "x/ExponentialMovingAverage/biased:0",
                                              "x/ExponentialMovingAverage/local_step:0"});
  CHECK(near(
      optim::MovingAverage({.decay = 0.9, .updates = Variable(tensor(0))}).apply("y", tensor(5.F)),
      4.5));
}

TEST_CASE_METHOD(InGraph, "averages that are updated in one branch are read in the other") {
  const Tensor x = placeholder(float32, {2});
  const Tensor training = placeholder(boolean, {});
  const VariableScope scope("bn");
  optim::MovingAverage averages({0.5});
  const Moments batch = moments(x);
  const Tensor used = cond(
      training,
      [&] {
        averages.apply("mean", batch.mean);
        averages.apply("variance", batch.variance);
        return stack({batch.mean, batch.variance});
      },
      [&] { return stack({averages.average("mean"), averages.average("variance")}); });
  const Variable copy(tensor(0.F));
  const Tensor copied = copy.assign(averages.average("mean"));
  CHECK(averages.average("mean").name() == "bn/mean/ExponentialMovingAverage:0");
  session.initialize_remaining();
  const Tensors first =
      session.run({used, copied}, {{x, tensor({1, 3})}, {training, tensor(true)}});
  CHECK(near(first[0], tensor({2, 1})));
  CHECK(near(first[1], 1));
  CHECK(
      near(session.run(used, {{x, tensor({1, 3})}, {training, tensor(false)}}), tensor({1., 0.5})));
}

TEST_CASE_METHOD(InStore, "averages are restored in place of their variables") {
  const Folder folder;
  const auto saved =
      save_checkpoint(folder / "m", {{"w", tensor(20.F)},
                                     {"w/ExponentialMovingAverage", tensor(11.F)},
                                     {"bn/moving_mean", tensor(2.F)},
                                     {"bn/moving_mean/ExponentialMovingAverage", tensor(1.1F)}});
  const Variable w = get_variable("w", {});
  const Variable mean = get_variable("bn/moving_mean", {}, {.trainable = false});
  Saver({.renamed = optim::MovingAverage().variables_to_restore()}).restore(saved);
  CHECK(near(stack({w, mean}), tensor({11, 2})));
  Saver({.renamed = optim::MovingAverage().variables_to_restore({{w, mean}})}).restore(saved);
  CHECK(near(stack({w, mean}), tensor({11., 1.1})));
}

}  // namespace reel::test
