#include "trace/in_graph.hpp"

namespace reel::test {

namespace {

using Counted = std::pair<Tensor, Tensor>;

// `step`, `count` times over.
Tensor repeated(const Tensor& count, const Tensor& start, const TensorFunction& step,
                const WhileOptions& options = {}) {
  return while_loop([&](const Tensor& i, const Tensor&) { return i < count; },
                    [&](const Tensor& i, const Tensor& x) { return Counted(i + 1, step(x)); },
                    Counted(tensor(0), start), options)
      .second;
}

// Runs `program`, which gives tensors to compare, eagerly, traced, under a tracer and in a graph.
void in_every_mode(const std::function<Tensor(const Tensor&)>& program, const Tensor& input,
                   const Tensor& expected) {
  {
    const InStore eager;
    CHECK(near(program(input), expected));
  }
  {
    const InStore traced;
    CHECK(near(trace(program)(input), expected));
  }
  {
    const Tracer tracer;
    CHECK(near(program(tracer.input("input", input)), expected));
  }
  const InteractiveSession session;
  const Tensor fed = placeholder(input.dtype(), input.shape());
  const Tensor output = program(fed);
  session.initialize_remaining();
  CHECK(near(eval(output, {{fed, input}}), expected));
}

Tensor with_slope(const TensorFunction& function, const Tensor& x) {
  const auto [value, slope] = value_and_grad(function)(x);
  return concat({reshape(value, {-1}), reshape(slope, {-1})});
}

}  // namespace

TEST_CASE_METHOD(InGraph, "an update runs with its branch, and one from outside draws a warning") {
  const Warnings warnings;
  const Variable count(tensor(0));
  const Tensor flag = placeholder(boolean, {});
  Tensor inner;
  const Operation inside = cond(flag, [&] { inner = count.assign_add(1); }, [] {});
  session.initialize({count});
  for (const bool taken : {false, true, false}) session.run(inside, {{flag, tensor(taken)}});
  CHECK(number(session.run(count)) == 1);
  CHECK(refuses([&] { session.run(inner); }, "was made inside a branch or a loop body"));
  CHECK(refuses([&] { return inner + 1; }, "cannot be used outside"));
  CHECK(warnings.all.empty());

  Tensor outside = count.assign_add(10);
  session.run(
      cond(flag, [&] { return outside; }, [] { return tensor(0); }), {{flag, tensor(false)}});
  CHECK(number(session.run(count)) == 11);
  REQUIRE(warnings.all.size() == 1);
  CHECK(warnings.all[0].find("runs either way") != std::string::npos);
}

TEST_CASE_METHOD(InGraph, "branches agree in structure and type, and their shapes merge") {
  const Tensor flag = placeholder(boolean, {});
  CHECK(cond(
            flag, [] { return zeros({2, 3}); }, [] { return zeros({4, 3}); })
            .shape() == Shape{unknown, 3});
  CHECK(refuses([&] { cond(flag, [] { return tensor(1); }, [] { return tensor(1.F); }); },
                "int32[] in one branch and float32[]"));
  CHECK(refuses([&] { cond(flag, [] { return Tensors{tensor(1)}; }, [] { return Tensors(); }); },
                "must have one structure"));
  CHECK(refuses([] { cond(tensor(1), [] {}, [] {}); }, "must be a bool scalar"));
  CHECK(number(session.run(constant(tensor(1)) + 1)) == 2);
}

TEST_CASE("cases takes the first condition that holds") {
  const auto choice = [](bool exclusive) {
    return [=](const Tensor& x) {
      return cases({{x > 5, [&] { return x * 2; }}, {x > 0, [&] { return x * 3; }}},
                   [&] { return -x; }, {exclusive});
    };
  };
  in_every_mode(choice(false), tensor(6), tensor(12));
  in_every_mode(choice(true), tensor(1), tensor(3));
  in_every_mode(choice(true), tensor(-4), tensor(4));
  CHECK(refuses([&] { choice(true)(tensor(6)); }, "more than one condition holds"));
  CHECK(refuses([&] { trace(choice(true))(tensor(6)); }, "more than one condition holds"));
}

TEST_CASE("a branch's gradient is that of the branch taken") {
  const auto slopes = [](const Tensor& x) {
    const Variable k(tensor(5.F));
    Tape tape;
    tape.watch(x);
    return stack(tape.gradients(cond(
                                    x > 0, [&] { return k * square(x); }, [&] { return -x; }),
                                {x, k}, {.zeros_if_unconnected = true}));
  };
  in_every_mode(slopes, tensor(3.F), tensor({30, 9}));
  in_every_mode(slopes, tensor(-3.F), tensor({-1, 0}));
  in_every_mode(
      grad([](const Tensor& x) { return cond(x > 0, [&] { return log(x); }, [&] { return x; }); }),
      tensor(0.F), tensor(1));
  const auto of_host_data = [](const Tensor& flag) {
    Tensor host = tensor(4.F);
    Tape tape;
    tape.watch(host);
    return tape.gradient(cond(flag, [&] { return square(host); }, [&] { return host; }), host);
  };
  in_every_mode(of_host_data, tensor(true), tensor(8));
}

TEST_CASE_METHOD(InGraph, "one loop serves every count, with derivatives of any order") {
  const Tensor x = constant(tensor(2.F));
  const Tensor n = placeholder(int32, {});
  Tensors orders{repeated(n, tensor(1.F), [&](const Tensor& p) { return p * x; })};
  for (int order = 0; order < 3; ++order) orders.push_back(gradients(orders.back(), {x})[0]);
  const auto at = [&](int count) { return session.run(stack(orders), {{n, tensor(count)}}); };
  CHECK(near(at(3), tensor({8, 12, 12, 6})));
  CHECK(near(at(0), tensor({1, 0, 0, 0})));
  CHECK(near(at(5), tensor({32, 80, 160, 240})));
}

TEST_CASE("a loop keeps its shapes unless it is told otherwise, and can be capped") {
  const auto doubled = [](const Tensor& x) { return concat({x, x}); };
  in_every_mode(
      [&](const Tensor& x) {
        return with_slope(
            [&](const Tensor& t) {
              return repeated(tensor(2), t, doubled, {.shapes = {{}, {unknown}}});
            },
            x);
      },
      ones({1}), tensor({1, 1, 1, 1, 4}));
  in_every_mode(
      [&](const Tensor& x) {
        return sum(repeated(tensor(9), x, doubled, {.shapes = {{}, {unknown}}}));
      },
      ones({1}), tensor(512));
  const auto careless = [&](const Tensor& x) { return repeated(tensor(2), x, doubled); };
  CHECK(refuses([&] { careless(ones({1})); },
                "loop value 1 must stay float32[1], but is float32[2]"));
  CHECK(refuses([&] { trace(careless)(ones({1})); },
                "loop value 1 must stay float32[1], but is float32[2]"));
  in_every_mode(
      [](const Tensor& x) {
        return repeated(tensor(INT32_MAX), x, [](const Tensor& t) { return t + 1; }, {4});
      },
      tensor(0.F), tensor(4));
}

TEST_CASE("a loop's updates and draws happen on every pass, and its variables are made once") {
  const auto program = [](const Tensor& count) {
    const Variable total(tensor(0));
    const Tensor same_draws = repeated(count, zeros({2}), [&](const Tensor& so_far) {
      total.assign_add(2);
      get_variable("inner", {2}, {.partitioner = {{.parts = 2}}});
      nn::dense(ones({1, 1}), 1);
      const Tensor draw = random::uniform({});
      return stack({so_far(0) + cast(draw == so_far(1), float32), draw});
    })(0);
    return stack({same_draws, cast(with_dependencies({same_draws}, {total})[0], float32),
                  tensor(global_variables().size(), float32)});
  };
  in_every_mode(program, tensor(5), tensor({0, 10, 5}));

  const InGraph opened;
  CHECK(refuses(
      [] { repeated(tensor(1), ones({}), [](const Tensor& x) { return Variable(x + 1).read(); }); },
      "was made inside a branch or a loop body"));
  CHECK(number(opened.session.run(constant(tensor(1)) + 1)) == 2);
}

TEST_CASE("an optimizer can step inside a loop") {
  const auto program = [](const Tensor& steps) {
    const Variable w(tensor(1.F));
    optim::SGD sgd({.learning_rate = 0.25});
    const Tensor losses = map_fn(
        [&](const Tensor&) {
          Tape tape;
          Tensor loss = square(w);
          sgd.minimize(tape, loss);
          return loss;
        },
        steps);
    return concat({losses, w.read()(newaxis)});
  };
  in_every_mode(program, zeros({3}), tensor({1., 0.25, 0.0625, 0.125}));

  const InteractiveSession session;
  const Variable w(tensor(1.F));
  const Tensor outer = 2 * w;
  optim::Adam adam({.learning_rate = 0.1});
  const Tensor done = repeated(tensor(2), zeros({}), [&](const Tensor& x) {
    adam.minimize(outer + x);
    return x;
  });
  session.initialize_remaining();
  CHECK(near(session.run({done, w})[1], 0.8));
}

TEST_CASE("scans, folds and maps give TensorFlow's values and gradients") {
  const Tensor x = tensor({1.F, 2.F, 3.F});
  const auto check = [&](const TensorFunction& function, const Tensor& expected) {
    in_every_mode([&](const Tensor& t) { return with_slope(function, t); }, x, expected);
  };
  const auto digits = [](const Tensor& a, const Tensor& t) { return 10 * a + t; };
  check([](const Tensor& t) { return scan(std::plus(), t); }, tensor({1, 3, 6, 3, 2, 1}));
  check([](const Tensor& t) { return scan(std::multiplies(), t, tensor(2.F)); },
        tensor({2, 4, 12, 18, 8, 4}));
  check(
      [](const Tensor& t) {
        return scan([](const Tensor& a, const Tensor& row) { return row + a / 2; }, t, tensor(0.F),
                    {.reverse = true});
      },
      tensor({2.75, 3.5, 3., 1., 1.5, 1.75}));
  check([](const Tensor& t) { return scan(std::plus(), t, {.reverse = true}); },
        tensor({6, 5, 3, 1, 2, 3}));
  check([&](const Tensor& t) { return foldl(digits, t); }, tensor({123, 100, 10, 1}));
  check([&](const Tensor& t) { return foldr(digits, t); }, tensor({321, 1, 10, 100}));
  check([&](const Tensor& t) { return foldr(digits, t, tensor(4.F)); }, tensor({4321, 1, 10, 100}));
  check([](const Tensor& t) { return map_fn([](const Tensor& row) { return square(row); }, t); },
        tensor({1, 4, 9, 2, 4, 6}));

  const Tensor a = noise({5, 4, 2});
  const Tensor b = noise({5, 2, 3});
  in_every_mode(
      [&](const Tensor& t) {
        return map_fn([](const Tensor& p, const Tensor& q) { return matmul(p, q); },
                      std::pair(t, b));
      },
      a, matmul(a, b));
  in_every_mode(
      [](const Tensor& t) { return map_fn([](const Tensor& row) { return square(row); }, t); },
      zeros({0, 2}), zeros({0, 2}));
  CHECK(refuses([] { scan(std::plus(), zeros({0, 2})); },
                "scan: with no initial state, there must be a row"));
  CHECK(refuses([] { map_fn(std::plus(), std::pair(ones({2}), ones({3}))); },
                "differ in their number of rows"));
}

TEST_CASE("a tensor array is written once at each place") {
  const auto program = [](const Tensor& x) {
    const TensorArray rows = TensorArray::unstack(x);
    const auto [count, filled] =
        while_loop([&](const Tensor& i, const TensorArray&) { return i < rows.size(); },
                   [&](const Tensor& i, const TensorArray& so_far) {
                     return std::pair(i + 1, so_far.write(i, rows.read(i) * rows.read(0)));
                   },
                   std::pair(tensor(0, int64), TensorArray(float32, 0, {.grows = true})));
    const TensorArray ragged = TensorArray(float32, 2, {.item_shape = {unknown}, .ragged = true})
                                   .write(1, filled.stack())
                                   .write(0, filled.gather(tensor({1})));
    return concat({ragged.concat(), TensorArray(float32, 2).scatter(tensor({1, 0}), x).stack()});
  };
  in_every_mode([&](const Tensor& x) { return with_slope(program, x); }, tensor({2.F, 3.F}),
                tensor({6, 4, 6, 3, 2, 11, 5}));

  const InGraph opened;
  const Tensor at = placeholder(int32, {});
  const TensorArray one = TensorArray(float32, 2).write(0, ones({}));
  const Tensor both = one.write(at, ones({})).stack();
  CHECK(both.shape() == Shape{2});
  CHECK(refuses([&] { opened.session.run(both, {{at, tensor(0)}}); },
                "item 0 of the array was already written"));
  CHECK(refuses([&] { opened.session.run(both, {{at, tensor(2)}}); },
                "index 2 is out of range for an array of size 2"));
  CHECK(refuses([&] { one.read(1); }, "item 1 of the array was never written"));
  CHECK(refuses([&] { return one.write(1, ones({3})); },
                "the array holds float32[], not float32[3]"));
}

TEST_CASE_METHOD(InGraph, "a run needs only what its fetches use inside a branch or loop") {
  const Tensor used = placeholder(float32, {});
  const Tensor unused = placeholder(float32, {});
  const auto [kept, dropped] = foldl(
      [&](const Counted& state, const Tensor&) {
        return cond(
            state.first > 0,
            [&] { return Counted(state.first * used, sqrt(state.second * unused)); },
            [&] { return state; });
      },
      zeros({2}), Counted(ones({}), zeros({})));
  CHECK(near(stack(session.run({kept, gradients(kept, {used})[0]}, {{used, tensor(3)}})),
             tensor({9, 6})));
  CHECK(refuses([&, fetch = dropped] { session.run(fetch, {{used, tensor(3)}}); }, "must be fed"));
}

TEST_CASE("recompute works around and inside a loop, with or without variables") {
  const auto program = [](const Tensor& x) {
    const Variable w(tensor(3.F));
    const auto cubed = [&](const Tensor& factor) {
      return repeated(tensor(3), x, [&](const Tensor& p) {
        return recompute([&] { return p * (factor.defined() ? factor : w); });
      });
    };
    Tape tape;
    const Tensor read = w;
    return tape.gradient(
        recompute([&] { return cubed(read); }) + recompute([&] { return cubed({}); }), w);
  };
  in_every_mode(program, tensor(1.F), tensor(54));
}

TEST_CASE("carried values are new tensors, conditions share variables, and known guards protect") {
  const auto inner_slope = [](const Tensor& x) {
    const auto slope = [&](const Tensor& p) {
      Tape tape;
      tape.watch(p);
      return tape.gradient(p * x, p);
    };
    return repeated(tensor(1), x, slope) +
           foldl([&](const Tensor& p, const Tensor&) { return slope(p); }, zeros({1}), x);
  };
  in_every_mode(inner_slope, tensor(3.F), tensor(6));
  const auto up_to_limit = [](const Tensor& x) {
    return while_loop(
        [](const Tensor& p) {
          return p < get_variable("limit", {}, {.initializer = init::constant(4)});
        },
        [](const Tensor& p) { return p + 1; }, x);
  };
  in_every_mode(up_to_limit, tensor(1.F), tensor(4));
  in_every_mode(
      [](const Tensor& x) {
        return cond(size_of(x) > 0, [&] { return x(0); }, [] { return tensor(7.F); });
      },
      zeros({0}), tensor(7));
}

TEST_CASE_METHOD(InGraph, "what leaves a branch or a scan is known only as far as it is true") {
  const Warnings warnings;
  const Tensor flag = placeholder(boolean, {});
  const auto either = [&](const Tensor& a, const Tensor& b) {
    return cond(
        flag, [&] { return TensorArray::unstack(a); }, [&] { return TensorArray::unstack(b); });
  };
  CHECK(same(session.run(either(ones({2, 1}), ones({3, 4})).stack(), {{flag, tensor(true)}}),
             ones({2, 1})));
  CHECK(refuses([&] { either(tensor({7}), ones({1})); }, "holds int32 in one branch and float32"));
  CHECK(refuses(
      [] {
        foldl([](const TensorArray&, const Tensor&) { return TensorArray(float32, 3); }, ones({1}),
              TensorArray(float32, 2));
      },
      "must keep its type, size"));
  const Tensor rows = placeholder(float32, {unknown, unknown});
  CHECK(same(session.run(scan(std::plus(), rows), {{rows, ones({1, 2})}}), ones({1, 2})));

  const Variable v(tensor(0));
  Operation outside = v.assign_add(1);
  session.initialize({v});
  session.run(
      cond(flag, [&] { return outside; }, [] { return Operation(); }), {{flag, tensor(true)}});
  CHECK(number(session.run(v)) == 1);
  CHECK(warnings.all.size() == 1);
}

TEST_CASE_METHOD(InGraph, "a loop's variables serve after it, and its tensors do not") {
  Variable parts;
  Tensor inner;
  const Tensor total = repeated(constant(tensor(3)), zeros({2}), [&](const Tensor& x) {
    parts = get_variable("p", {2}, {.initializer = init::ones(), .partitioner = {{.parts = 2}}});
    inner = x + parts;
    return inner;
  });
  session.run(global_variables_initializer());
  CHECK(near(session.run(total + parts), tensor({4, 4})));
  CHECK(refuses([&] { session.run(inner); }, "was made inside a branch or a loop body"));
  CHECK(refuses([&] { return inner + 1; }, "cannot be used outside"));
}

}  // namespace reel::test
