#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "a metric is a value and an update over local variables") {
  const Tensor x = placeholder(float32);
  const metrics::Mean mean;
  const Tensor updated = mean.update(x);
  CHECK(names_of(metrics::Mean().variables()) == Names{"mean_1/total:0", "mean_1/count:0"});
  CHECK(global_variables().empty());
  CHECK(local_variables().size() == 4);
  CHECK(refuses<FailedPrecondition>([&] { session.run(mean.result()); }, "mean/total"));
  const Operation start = variables_initializer(get_collection<Variable>(keys::metric_variables));
  session.run(start);
  CHECK(near(session.run(mean.result()), 0));
  CHECK(near(session.run(updated, {{x, tensor({1, 2, 3})}}), 2));
  CHECK(near(session.run(updated, {{x, tensor({10})}}), 4));
  CHECK(near(session.run(mean.result()), 4));
  session.run(mean.reset());
  CHECK(near(session.run(mean.result()), 0));
}

TEST_CASE("metrics give TensorFlow's numbers") {
  using namespace metrics;
  CHECK(near(Mean().update(tensor({1.F, nan, 3.F}), tensor({1, 0, 3})), 2.5));
  CHECK(near(Accuracy().update(tensor({1, 2, 0, 4}, int64), tensor({1, 2, 3, 4}, uint8)), 0.75));
  CHECK(near(Precision().update(tensor({1, 0, 1, 1, 1}), tensor({1, 1, 0, 0, 1})), 0.5));
  CHECK(near(Recall().update(tensor({1, 0, 1, 1, 1}), tensor({1, 1, 0, 0, 1})), 0.666667));
  CHECK(near(AUC().update(tensor({.1, .4, .35, .8}), tensor({0, 0, 1, 1})), 0.75));
  CHECK(near(MeanIoU(3).update(tensor({0, 1, 1, 1}), tensor({0, 0, 1, 1})), 0.583333));
  CHECK(near(HitRate(1).update(tensor({{1.F, 1.F}, {2.F, 1.F}}), tensor({1, 1})), 0.5));
  CHECK(near(CalibrationError(2).update(tensor({.1, .2, .6, 1.}), tensor({0, 1, 1, 1})), 0.275));
}

TEST_CASE("a batch that a metric refuses changes nothing") {
  const metrics::AUC auc;
  auc.update(tensor({0.2, 0.9}), tensor({0, 1}));
  CHECK(refuses([&] { auc.update(tensor({2., 0.}), tensor({0, 1})); }, "must be in [0, 1]"));
  CHECK(refuses(
      [&] { trace([&](const Tensor& p) { auc.update(p, tensor({0, 1})); })(tensor({2., 0.})); },
      "must be in [0, 1]"));
  CHECK(refuses([&] { auc.update(zeros({2}), zeros({2, 1})); }, "the labels"));
  CHECK(near(auc.result(), 1));
}

TEST_CASE_METHOD(InGraph, "a metric and an iterator work inside a loop") {
  const data::Iterator numbers(data::Dataset::range(10));
  const Tensor done = while_loop([](const Tensor& i) { return i < 4; },
                                 [&](const Tensor& i) {
                                   metrics::Mean("HR").update(numbers.get_next()[0]);
                                   return i + 1;
                                 },
                                 tensor(0));
  const auto totals = get_collection<Variable>(keys::metric_variables);
  CHECK(names_of(totals) == Names{"while/HR/total:0", "while/HR/count:0"});
  session.run(local_variables_initializer());
  for (const Tensor& expected : {tensor({6, 4}), tensor({28, 8})}) {
    session.run(done);
    CHECK(near(stack(session.run(totals)), expected));
  }
  CHECK(refuses<OutOfRange>([&] { session.run(done); }, "at the end"));
  CHECK(near(stack(session.run(totals)), tensor({45, 10})));
}

}  // namespace reel::test
