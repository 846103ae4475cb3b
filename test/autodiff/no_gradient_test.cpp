// NoGradient means the same in every mode.
#include "support/support.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

template <class Compute>
Tensor unseen(const Compute& compute) {
  const NoGradient hidden;
  return compute();
}

}  // namespace

TEST_CASE("NoGradient hides ops eagerly, traced, in a Tracer and in a graph") {
  const Variable w(tensor(5.F));
  const auto damped = [](const Tensor& x) { return x * unseen([&] { return exp(x) * x; }); };
  const std::vector<TensorFunction> functions{
      damped,
      [&](const Tensor& x) { return cond(x > 0, [&] { return damped(x); }, [&] { return x; }); },
      [&](const Tensor& x) {
        return sum(scan([&](const Tensor& a, const Tensor& b) { return a + damped(b); },
                        stack({x, x, -x})));
      },
      [&](const Tensor& x) {
        return x * unseen([&] { return cond(x > 0, [&] { return x * w; }, [&] { return x; }); });
      },
      [&](const Tensor& x) { return x * recompute([&] { return damped(x); }); },
      // A tape that is opened inside sees through a branch.
      [&](const Tensor& x) {
        return x * unseen([&] {
                 return grad([](const Tensor& y) {
                   return cond(y > 0, [&] { return y * y; }, [&] { return y; });
                 })(x);
               });
      }};
  const Tensor at = tensor(0.5F);
  CHECK(near(grad(damped)(at), std::exp(0.5) / 2));
  for (const TensorFunction& function : functions) {
    const Tensor wanted = grad(function)(at);
    CHECK(near(trace(grad(function))(at), wanted));
    {
      const Tracer tracer;
      const Tensor x = tracer.input("x", at);
      CHECK(near(gradients(function(x), {x})[0], wanted));
    }
    const InGraph opened;
    const Tensor x = placeholder(float32, {});
    CHECK(near(opened.session.run(gradients(function(x), {x})[0], {{x, at}}), wanted));
  }
}

TEST_CASE_METHOD(InGraph, "a target network under NoGradient is not trained, even once exported") {
  const Variable online(tensor(1.F), {.name = "online"});
  const Variable target(tensor(4.F), {.name = "target"});
  const Tensor goal = unseen([&] { return identity(target * online, "goal"); });
  const Tensor loss =
      identity(square(online - goal) + unseen([&] { return target.read(); }), "loss");
  CHECK(goal.name() == "goal:0");
  CHECK_FALSE(gradients(loss, {target})[0].defined());

  const GraphFile file = export_graph(graph);
  const InGraph other;
  import_graph(file, {.prefix = ""});
  const Operation step = optim::SGD({0.5}).minimize(other.graph.tensor("loss:0"));
  other.session.initialize_remaining();
  other.session.run(step);
  CHECK(near(stack(other.session.run(trainable_variables())), tensor({4, 4})));
}

}  // namespace reel::test
