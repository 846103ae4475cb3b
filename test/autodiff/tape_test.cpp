
#include <atomic>
#include <thread>

#include "support/support.hpp"

namespace reel::test {

namespace {

Tensor slope_at(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  Tape tape;
  tape.watch(x);
  return tape.gradient(function(x), x);
}

}  // namespace

TEST_CASE("nested tapes give higher derivatives") {
  const Variable v(tensor(10.F));
  Tape third;
  Tape second;
  Tape first;
  const Tensor slope = first.gradient(v * v * v, v);
  const Tensor curvature = second.gradient(slope, v);
  CHECK(near(slope, 300));
  CHECK(near(curvature, 60));
  CHECK(near(third.gradient(curvature, v), 6));
}

TEST_CASE("only a persistent tape can be asked twice") {
  const Variable v(tensor(3.F));
  Tape once;
  Tape kept({.persistent = true});
  const Tensor y = v * v;
  CHECK(near(kept.gradient(y, v), 6));
  CHECK(near(kept.gradient(y * y, v), 108));
  CHECK(near(once.gradient(y, v), 6));
  CHECK(refuses<FailedPrecondition>([&] { once.gradient(y, v); }, "persistent"));
}

TEST_CASE("what is not watched or not connected has no gradient") {
  const Tensor x = tensor({1.F, 2.F});
  const Tensor unwatched = tensor(3.F);
  const Variable frozen(tensor(1.F), {.trainable = false});
  Tape tape({.persistent = true});
  tape.watch(x);
  for (const Tensor& gradient : tape.gradients(x * unwatched * frozen, {unwatched, frozen})) {
    CHECK_FALSE(gradient.defined());
  }
  CHECK_FALSE(tape.gradient(stop_gradient(x) * 2, x).defined());
  CHECK_FALSE(tape.gradient(cast(cast(x, int32), float32), x).defined());
  CHECK(same(tape.gradient(unwatched, x, {.zeros_if_unconnected = true}), zeros({2})));
  CHECK(refuses([&] { tape.watch(tensor(1)); }, "only floating-point"));
  CHECK(refuses([&] { tape.gradient(argmax(x), x); }, "must be floating-point"));
}

TEST_CASE("a tape can leave variables unwatched") {
  const Variable a(tensor(2.F));
  const Variable b(tensor(3.F));
  Tape tape({.watch_variables = false});
  tape.watch(b);
  const Tensors gradients = tape.gradients(a * b, {a, b});
  CHECK_FALSE(gradients[0].defined());
  CHECK(near(gradients[1], 2));
  CHECK(tape.watched_variables().size() == 1);
}

TEST_CASE("an intermediate result can be a source, and the upstream gradient can be given") {
  const Tensor x = tensor({1.F, 2.F});
  Tape tape({.persistent = true});
  tape.watch(x);
  const Tensor y = x * x;
  const Tensors gradients = tape.gradients(y * x, {y, x});
  CHECK(near(gradients[0], tensor({1.F, 2.F})));
  CHECK(near(gradients[1], tensor({3.F, 12.F})));
  CHECK(near(tape.gradient(y, x, {.upstream = tensor({10.F, 100.F})}), tensor({20.F, 400.F})));
  CHECK(refuses([&] { tape.gradient(y, x, {.upstream = ones({3})}); },
                "upstream gradient is float32[3]"));
}

TEST_CASE("a read is a snapshot") {
  const Variable v(tensor(4.F));
  Tape tape;
  const Tensor y = 2 * v * v;
  v.assign(10);
  v.assign_add(1);
  CHECK(near(tape.gradient(y, v), 16));
}

TEST_CASE("ties, kinks and unchosen branches have TensorFlow's gradients", "[kernels]") {
  const Tensor x = tensor({-2.F, 0.F, 2.F});
  CHECK(near(slope_at(x, [](const Tensor& t) { return relu(t); }), tensor({0.F, 0.F, 1.F})));
  CHECK(near(slope_at(x, [](const Tensor& t) { return abs(t); }), tensor({-1.F, 0.F, 1.F})));
  CHECK(near(slope_at(x, [](const Tensor& t) { return maximum(t, 0); }), tensor({0.F, 1.F, 1.F})));
  CHECK(near(slope_at(tensor({5.F, 5.F, 1.F}), [](const Tensor& t) { return max(t); }),
             tensor({0.5F, 0.5F, 0.F})));
  CHECK(
      near(slope_at(ones({3}), [](const Tensor& t) { return max_pool(reshape(t, {1, 3, 1}), 3); }),
           tensor({1.F, 0.F, 0.F})));
  CHECK(
      near(slope_at(tensor({-1.F, 4.F}), [](const Tensor& t) { return where(t > 0, sqrt(t), 0); }),
           tensor({0.F, 0.25F})));
  CHECK(near(slope_at(tensor({0.F, 0.F, -inf}),
                      [](const Tensor& t) { return sparse_softmax_cross_entropy(t, tensor(0)); }),
             tensor({-0.5F, 0.5F, 0.F})));
}

TEST_CASE("reusing temporaries never changes a gradient") {
  const Tensor x = noise({1000});
  const Tensor slope =
      slope_at(x, [](const Tensor& t) { return square(exp(-(t * 2 + 1)) + 1) + tanh(t + 0); });
  const Tensor e = exp(-(x * 2 + 1));
  CHECK(near(slope, -4 * (e + 1) * e + 1 - square(tanh(x)), 1e-10));
}

TEST_CASE("a tape sees only its own thread, outside NoGradient, until it ends", "[threads]") {
  const Variable v(tensor(3.F));
  Tape tape({.persistent = true});
  Tensor elsewhere;
  std::jthread([&] { elsewhere = v * v; }).join();
  CHECK_FALSE(tape.gradient(elsewhere, v).defined());
  try {
    const NoGradient hidden;
    CHECK_FALSE(tape.gradient(v * v, v).defined());
    CHECK(near(slope_at(tensor(2.F), [](const Tensor& t) { return t * t; }), 4));
    throw Cancelled("unwinds the scope");
  } catch (const Cancelled&) {
    CHECK(near(tape.gradient(v * v, v), 6));
  }
}

TEST_CASE("a persistent tape differentiates its own gradients") {
  const Variable v(tensor(3.F));
  Tape tape({.persistent = true});
  const Tensor y = v * v;
  const Tensor slope = tape.gradient(y, v);
  CHECK(near(tape.gradient(y + slope * slope, v), 30));
}

TEST_CASE("a 16-bit mean's gradient is rounded once") {
  const Tensor slope =
      slope_at(zeros({3'000'000}, float16), [](const Tensor& x) { return mean(x) * 30'000; });
  CHECK(same(slope(0), tensor(0.01, float16)));
}

TEST_CASE("NoGradient and a trace stay on their thread, and an exception ends a tape",
          "[threads]") {
  const Variable v(tensor(3.F));
  CHECK(refuses<Cancelled>(
      [&] {
        Tape tape;
        std::atomic<int> stage = 0;
        const std::jthread hiding([&] {
          const NoGradient hidden;
          stage = 1;
          while (stage != 2) std::this_thread::yield();
        });
        while (stage != 1) std::this_thread::yield();
        const Tensor y = v * v;
        stage = 2;
        CHECK(near(tape.gradient(y, v), 6));
        const Tape unwound;
        throw Cancelled("stop");
      },
      "stop"));

  int calls = 0;
  bool other_is_eager = false;
  const auto traced = trace([&] {
    ++calls;
    std::jthread([&] { other_is_eager = executing_eagerly(); }).join();
    return v * v;
  });
  for (int i = 0; i < 2; ++i) traced();
  CHECK(calls == 1);  // under a tape it would run each time
  CHECK(other_is_eager);
}

}  // namespace reel::test
