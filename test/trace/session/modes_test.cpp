// Random programs mean the same eagerly, traced, under a tracer and in a session.
#include <random>

#include "support/support.hpp"

namespace reel::test {
namespace {

// Its choices follow from a seed and the position in the program, never from what has run.
class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : seed_(seed) {}

  // The value, two orders of gradients, and the state afterward.
  Tensor operator()(const Tensor& x) const {
    const Variable weight =
        get_variable("weight", {3}, {float64, init::constant(tensor({0.5, -1., 0.25}))});
    const Variable total = get_variable("total", {3}, {float64, init::zeros(), false});
    const GradientOptions or_zeros{.zeros_if_unconnected = true};
    Tape outer;
    Tape inner;
    outer.watch(x);
    inner.watch(x);
    // A graph runs the updates at its top level only if it is told to; those in a branch run with
    // it.
    const auto whole = [&] { return block(seed_, 3, {x}, weight, total); };
    const Tensor value = cond(tensor(true), whole, [&] { return x; });
    Tensors results = inner.gradients(value, {x, weight}, or_zeros);
    std::ranges::move(outer.gradients(square(results[0]) + results[1], {x, weight}, or_zeros),
                      std::back_inserter(results));
    results.insert(results.end(), {value, total});
    return stack(results);
  }

 private:
  static Tensor block(unsigned seed, int depth, Tensors pool, const Variable& weight,
                      const Variable& total) {
    std::mt19937 choices(seed);
    const auto pick = [&] { return pool[choices() % pool.size()]; };
    for (unsigned steps = 2 + choices() % 3; steps > 0; --steps) {
      const Tensor a = pool.back();
      const Tensor b = pick();
      const unsigned inner_seed = choices();
      const auto nested = [&](unsigned offset, const Tensor& argument) {
        Tensors visible = pool;
        visible.push_back(argument);
        return block(inner_seed + offset, depth - 1, visible, weight, total);
      };
      pool.push_back(step(choices() % (depth == 0 ? 5 : 9), a, b, nested, weight, total));
    }
    return pool.back();
  }

  static Tensor step(unsigned kind, const Tensor& a, const Tensor& b,
                     const std::function<Tensor(unsigned, const Tensor&)>& nested,
                     const Variable& weight, const Variable& total) {
    switch (kind) {
      case 0: return sin(a * b);
      case 1: return tanh(a + weight * b);
      case 2: return a * 0.5 + cos(total);
      case 3: total.assign_add(b * 0.25); return a - sin(b);
      case 4: return a * random::uniform({3}, {.dtype = float64});
      case 5:
      case 6: return cond(sum(b) > 0.1, [&] { return nested(0, a); }, [&] { return nested(1, b); });
      case 7: {
        const Tensor count = cast(abs(sin(b(0))) * 3.3, int32);
        return while_loop([&](const Tensor& i, const Tensor&) { return i < count; },
                          [&](const Tensor& i, const Tensor& state) {
                            return std::pair(i + 1, nested(0, state));
                          },
                          std::pair(tensor(0), a))
            .second;
      }
      default:
        return mean(
            scan([&](const Tensor& state, const Tensor& row) { return nested(0, state + row); },
                 stack({a, b}), b, {.reverse = true}),
            0);
    }
  }

  unsigned seed_;
};

void check_random_programs(unsigned count, Device device) {
  for (unsigned seed = 0; seed < count; ++seed) {
    INFO("seed " << seed);
    const RandomProgram program(seed);
    restart_noise();
    Tensors inputs{noise({3}), noise({3})};
    const auto twice = [&](const auto& run) { return stack({run(inputs[0]), run(inputs[1])}); };
    const auto in_store = [&](const auto& run) {
      const InStore opened;
      random::seed(seed);
      const VariableScope sharing(current_variable_scope(), {.reuse = Reuse::automatic});
      return twice(run);
    };
    const Tensor eager = in_store(program);
    for (Tensor& input : inputs) {
      input = input.to(device);
    }
    if (device != cpu()) {
      CHECK(near(in_store(program), eager, 1e-9));
    }
    CHECK(near(in_store(trace(program)), eager, 1e-9));
    {
      const Tracer tracer;
      random::seed(seed);
      const Tensor x = tracer.input("x", inputs[0]);
      const Tensor live = program(x);
      CHECK(near(live, eager(0), 1e-9));
      CHECK(near(eval(live, {{x, inputs[1]}}), eager(1), 1e-9));
    }
    const Graph graph;
    const Scope recording = graph.as_default();
    random::seed(seed);
    const Tensor x = placeholder(float64, {3});
    const Tensor output = program(x);
    const Session session(graph, {.optimize = seed % 3 != 0});
    session.initialize_remaining();
    const Tensors results{session.run(output, {{x, inputs[0]}}),
                          session.run(output, {{x, inputs[1]}})};
    CHECK(near(stack(results), eager, 1e-9));
  }
}

}  // namespace

TEST_CASE("random programs with state, branches and loops agree in all four modes") {
  check_random_programs(40, cpu());
}

TEST_CASE("on a GPU, random programs agree with the host in all four modes", "[.gpu][replays]") {
  check_random_programs(8, cuda(0));
}

}  // namespace reel::test
