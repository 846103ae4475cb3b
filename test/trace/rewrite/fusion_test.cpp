#include <random>

#include "ops/lists.hpp"
#include "trace/in_graph.hpp"
#include "trace/plan/plan.hpp"

namespace reel::test {
namespace {

// The primitives of the steps that compute `results` from `x`.
Names steps_for(const Graph& graph, const Tensor& x, const Tensors& results) {
  detail::Request request{{}, {{detail::endpoint_of(x), x.shape()}}, true, {}};
  for (const Tensor& result : results) {
    request.fetches.push_back(detail::endpoint_of(result));
  }
  const detail::Plan plan(*detail::Access::state(graph), request);
  Names names;
  for (const auto& step : plan.schedule().steps) {
    names.emplace_back(step.instruction.primitive->name);
  }
  return names;
}

Tensor weights(const Shape& shape) { return noise(shape, -1, 1, float32); }

Tensors chain_inputs(std::int64_t rows, std::int64_t columns) {
  return {weights({2, rows, columns}),
          weights({columns}),
          weights({rows, 1}),
          weights({}),
          weights({columns, rows}),
          weights({rows, columns + 3}),
          weights({2, rows, columns}) > 0,
          weights({2, rows, 1}) > 0};
}

// Elementwise ops on an array, on what broadcasts to it, and on bools.
Tensors random_chain(unsigned seed, const Tensors& in) {
  std::mt19937 generator(seed);
  Tensors values{in[0], in[1], in[2], in[3], transpose(in[4]), in[5](ellipsis, Slice{3})};
  Tensors flags{in[6], in[7]};
  const auto pick = [&](const Tensors& from) {
    return generator() % 2 == 0 ? from.back() : from[generator() % from.size()];
  };
  for (std::size_t count = 3 + generator() % 30; count > 0; --count) {
    const Tensor a = pick(values);
    const Tensor b = pick(values);
    const Tensor p = pick(flags);
    const Tensor q = pick(flags);
    switch (generator() % 18) {
      case 0: values.push_back(a + b); break;
      case 1: values.push_back(a - b); break;
      case 2: values.push_back(a * b); break;
      case 3: values.push_back(a / b); break;
      case 4: values.push_back(tanh(a)); break;
      case 5: values.push_back(2 - relu(a)); break;
      case 6: values.push_back(sin(a)); break;
      case 7: values.push_back(arctan2(a, b)); break;
      case 8: values.push_back(maximum(a, b)); break;
      case 9: values.push_back(where(p, a, b)); break;
      case 10: values.push_back(cast(p, float32)); break;
      case 11: values.push_back(a - (b.rank() == 0 ? b : max(b, -1, true))); break;
      case 12: values.push_back(gelu_tanh(sqrt(a))); break;
      case 13: flags.push_back(a < b); break;
      case 14: flags.push_back(a != b); break;
      case 15: flags.push_back(p & ~q); break;
      case 16: flags.push_back(p | (a >= b)); break;
      default: flags.push_back(where(p, q, ~q) ^ (p == q)); break;
    }
  }
  return {values.back(), pick(values), flags.back(), sum(pick(values))};
}

// Which NaN comes out of two is left open.
Tensor with_plain_nan(const Tensor& x) {
  return x.dtype() == boolean ? x : where(isnan(x), nan, x);
}

}  // namespace

TEST_CASE("fused elementwise ops give the bits of separate ones", "[kernels]") {
  restart_noise();
  for (unsigned seed = 0; seed < 300; ++seed) {
    const std::int64_t rows = std::array{1, 3, 8, 21, 130}[seed % 5];
    const std::int64_t columns = std::array{1, 7, 16, 40, 128, 150, 1100}[seed % 7];
    const Threads threads(static_cast<int>(1 + seed % 3));
    INFO("seed " << seed);
    const Tensors in = chain_inputs(rows, columns);
    const auto program = [seed](const Tensors& inputs) { return random_chain(seed, inputs); };
    const Tensors wanted = program(in);
    const Tensors got = trace(program)(in);
    for (std::size_t i = 0; i < got.size(); ++i) {
      CHECK(same(with_plain_nan(got[i]), with_plain_nan(wanted[i])));
    }
  }
}

TEST_CASE("an epilogue gives the bits of separate ops", "[kernels]") {
  restart_noise();
  int fused = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    const std::int64_t rows = std::array{1, 3, 8, 21, 130}[seed % 5];
    const std::int64_t columns = std::array{1, 7, 16, 40, 128, 150, 300}[seed % 7];
    const std::int64_t depth = std::array{4, 33, 600}[seed % 3];
    const Threads threads(static_cast<int>(1 + seed / 4 % 3));
    INFO("seed " << seed);
    const Tensor w = weights({depth, columns});
    const Tensor filter = weights({3, depth / 4, columns});
    const Tensor per_channel = weights({3, columns, 1});
    const auto program = [&](Tensors in) {
      const Tensor x = in.back();
      switch (seed % 4) {
        case 0: in[0] = matmul(x, w); break;
        case 1: in[0] = matmul(x, contiguous(transpose(w)), {.transpose_b = true}) + in[0]; break;
        case 2:
          in[0] = conv(x(ellipsis, Slice{0, depth / 4}), filter, {.padding = Padding::same});
          break;
        default: in[0] = depthwise_conv(in[0], per_channel, {.padding = Padding::same}); break;
      }
      return random_chain(seed, in);
    };
    Tensors in = chain_inputs(rows, columns);
    in.push_back(weights({2, rows, depth}));
    const Tensors wanted = program(in);
    const auto traced = trace(program);
    fused += mentions(traced.explain(in), "into epilogue") ? 1 : 0;
    // The second run packs the weights, and the third finds them packed.
    for (int run = 0; run < 3; ++run) {
      const Tensors got = traced(in);
      for (std::size_t i = 0; i < got.size(); ++i) {
        CHECK(same(with_plain_nan(got[i]), with_plain_nan(wanted[i])));
      }
    }
  }
  CHECK(fused > 30);
}

TEST_CASE_METHOD(InGraph, "a plan fuses what it can") {
  const Tensor x = placeholder(float32, {2, 6, 6, 4});
  const Tensor channels = weights({4});
  CHECK(steps_for(graph, x, {where(x > 0, exp(x) * channels, 1 - x)}) == Names{"FusedElementwise"});

  const Tensors gates = split(matmul(x, weights({4, 8})) + weights({8}), 2, -1);
  CHECK(steps_for(graph, x, {sigmoid(gates[0]) * gates[1]}) ==
        Names{"FusedMatMul", "FusedElementwise"});

  CHECK(steps_for(graph, x, {relu(batch_norm(x, channels, channels).output + x)}) ==
        Names{"BatchStatistics", "FusedElementwise"});

  const Tensor pooled = max_pool(relu(x), 2);
  CHECK(steps_for(graph, x, {pooled, gradients(pooled, {x})[0]}) ==
        Names{"Relu", "MaxPool", "ReluGrad", "MaxPoolGrad"});

  const Tensor square = reshape(x, {18, 16})(Slice{2});
  Tensor chained = square;
  for (int i = 0; i < 3; ++i) {
    chained = matmul(chained, square, {.transpose_b = true});
  }
  CHECK(steps_for(graph, x, {chained}) == Names{"Snapshot", "MatMul", "MatMul", "MatMul"});
}

TEST_CASE("a network with every rewrite replays with the eager bits", "[kernels]") {
  restart_noise();
  const Tensors in{with_slice(weights({3, 9, 9, 5}), {0, Slice{0, 4}}, 0), weights({5}),
                   weights({5, 5}), weights({5})};
  for (const std::int64_t stride : {1, 2, 3}) {
    const auto step = [stride](const Tensors& given) {
      Tape tape;
      for (const Tensor& input : given) {
        tape.watch(input);
      }
      Tensor x = relu(batch_norm(given[0], given[1], given[3]).output);
      x = max_pool(x, 3, {.strides = stride, .padding = Padding::same});
      for (int i = 0; i < 4; ++i) {
        x = x + (matmul(tanh(x), given[2]) + given[3]);
      }
      const Tensors parts = split_sizes(layer_norm(x, given[1], given[3]), {2, 2, 1}, 3);
      return tape.gradients(sum(parts[0] * parts[1]), given);
    };
    const Tensors wanted = step(in);
    const Tensors got = trace(step)(in);
    for (std::size_t i = 0; i < got.size(); ++i) {
      CHECK(same(got[i], wanted[i]));
    }
  }
}

TEST_CASE("a product that is reshaped before a sum keeps its own rows and columns") {
  for (const auto& [columns, shape, addend] :
       std::vector<std::tuple<int, Shape, Shape>>{{1, {2, 3}, {1}},
                                                  {1, {1, 6}, {1, 1}},
                                                  {1, {6}, {1}},
                                                  {1, {6}, {6, 1}},
                                                  {1, {2, 3, 1}, {2, 3, 1}},
                                                  {2, {3, 2, 2}, {2}},
                                                  {2, {3, 4}, {1}},
                                                  {2, {12}, {12}},
                                                  {2, {6, 2}, {1, 6, 2}}}) {
    const auto head = [to = shape](const Tensor& x, const Tensor& w, const Tensor& b) {
      return reshape(matmul(x, w), to) + b;
    };
    const Tensors in{weights({6, 4}), weights({4, columns}), weights(addend)};
    CHECK(same(trace(head)(in[0], in[1], in[2]), head(in[0], in[1], in[2])));
  }
}

TEST_CASE_METHOD(InGraph, "fused primitives take unknown extents as their compositions do") {
  const Tensor fixed = placeholder(float32, {2, 3, 4});
  const Tensor open = placeholder(float32, {unknown, 3, 4});
  const Tensor copied = copy_with_swaps({attention(fixed, fixed, fixed)}, {{fixed, open}})[0];
  for (const std::int64_t batch : {5, 0}) {
    CHECK(near(session.run(copied, {{open, ones({batch, 3, 4})}}), ones({batch, 3, 4})));
  }

  const Tensor scale = weights({4});
  const Tensor upstream = placeholder(float32);
  const Tensor dx = gradients(layer_norm(fixed, scale, scale), {fixed}, {.upstream = upstream})[0];
  CHECK(gradients(dx, {fixed})[0].shape() == fixed.shape());
}

TEST_CASE("an update in place checks a slice whose bounds are fed") {
  std::string text = R"(
    node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape { dim { size: 24 } } } } }
    node { name: "set" op: "StridedSliceAssign" input: ["v", "begin", "end", "step", "x"] })";
  const Graph graph;
  const Scope recording = graph.as_default();
  for (const std::string name : {"begin", "end", "step", "x"}) {
    text += "node { name: '" + name + "' op: 'Placeholder' attr { key: 'dtype' value { type: " +
            (name == "x" ? "DT_FLOAT" : "DT_INT32") +
            " } } attr { key: 'shape' value { shape { dim { size: " + (name == "x" ? "2" : "1") +
            " } } } } }";
  }
  text += R"(node { name: "all" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
             node { name: "init" op: "Assign" input: ["v", "all"] }
             node { name: "go" op: "NoOp" input: "^set" })";
  import_graph(GraphFile::parse(text), {.prefix = ""});
  Session session(graph);
  session.run(graph.operation("init"), {{graph.tensor("all:0"), zeros({24})}});
  const auto assign_up_to = [&](int stop) {
    session.run(graph.operation("go"), {{graph.tensor("begin:0"), tensor({0}, int32)},
                                        {graph.tensor("end:0"), tensor({stop}, int32)},
                                        {graph.tensor("step:0"), tensor({1}, int32)},
                                        {graph.tensor("x:0"), ones({2})}});
  };
  assign_up_to(2);
  CHECK(refuses([&] { assign_up_to(24); }, "broadcast"));
  CHECK(number(sum(session.run(graph.tensor("v:0")))) == 2);
}

TEST_CASE("the short way for small ops names the op in its errors too") {
  CHECK(refuses([] { exp(Tensor()); }, "exp: the tensor is undefined"));
  CHECK(refuses([] { ones({2}) + Tensor(); }, "add: the tensor is undefined"));
}

TEST_CASE_METHOD(InGraph, "a plan that guesses what lists hold starts again if it is wrong") {
  const Tensor count = placeholder(int64, {});
  const Tensor rows = placeholder(int64, {});
  const auto through_list = [](const Tensor& x, const Shape& shape) {
    const Tensor first = tensor(0, int64);
    return detail::list_item(detail::list_with(detail::reserve_list(first + 1), first, x, {}),
                             first, {x.dtype(), shape});
  };
  const Tensor items = through_list(cast(arange(count), float32), {unknown});
  const Tensor sizes = through_list(stack({rows, tensor(-1, int64)}), {2});
  const Tensor result = sum(reshape(items * 2 + 1, sizes), Axes(zeros({0}, int64)));
  const Variable runs(tensor(0));
  const Tensor counted = runs.assign_add(1);
  session.initialize_remaining();
  int made = 0;
  for (const auto& [size, height] :
       std::vector<std::pair<int, int>>{{6, 2}, {6, 3}, {12, 3}, {0, 1}, {6, 2}}) {
    for (int i = 0; i < 3; ++i) {
      const auto [got, total] =
          session.run(std::tuple(result, counted),
                      {{count, tensor(size, int64)}, {rows, tensor(height, int64)}});
      CHECK(same(got, reshape(cast(arange(size), float32) * 2 + 1, {height, size / height})));
      CHECK(number(total) == ++made);
    }
  }
}

TEST_CASE_METHOD(InGraph, "what follows a guess is fused") {
  const Tensor x = placeholder(float32, {2, 3});
  const Tensor item =
      detail::list_item(detail::list_of_rows(x), tensor(1, int64), {float32, {unknown}});
  const detail::Endpoint at = detail::endpoint_of(item);
  detail::Request request{
      {detail::endpoint_of(exp(item) + 1)}, {{detail::endpoint_of(x), x.shape()}}, true, {}};
  const detail::GraphState& state = *detail::Access::state(graph);
  CHECK(detail::Plan(state, request).schedule().steps[1].is_guessed);
  request.guesses[&state.node(at.node)] = detail::symbol({float32, {3}});
  CHECK(detail::Plan(state, request).schedule().steps.back().instruction.primitive->name ==
        "FusedElementwise");
}

TEST_CASE("squares and cubes by pow are rounded once, whatever their neighbours", "[kernels]") {
  const Tensor x = concat({weights({100}) * 9, tensor({-0.F, 4097.F, 1e30F, -1e30F})});
  const Tensor wide = cast(x, float64);
  const Tensor mixed = cast(mod(arange(104), 3), float32) + 1;
  CHECK(same(pow(x, 2), x * x));
  CHECK(same(pow(x, 3), cast(wide * wide * wide, float32)));
  CHECK(same(pow(x, mixed), where(mixed == 1, x, where(mixed == 2, x * x, pow(x, 3)))));
}

TEST_CASE("a NaN in a fused run is blamed on the op that made it") {
  const auto traced = trace([](const Tensor& x) { return tanh(sqrt(x - 1) * 2); });
  CHECK(near(traced(tensor({1.F})), tensor({0.F})));
  const NanCheck checking;
  CHECK(refuses([&] { traced(tensor({0.F})); }, "sqrt: made a NaN"));
}

TEST_CASE_METHOD(InStore, "a replayed training step makes no tensor but its result") {
  nn::Dense hidden(16, {.activation = relu});
  nn::BatchNorm norm;
  nn::Dense last(3);
  optim::Adam adam;
  const auto step = trace([&](const Tensor& x, const Tensor& labels) {
    Tape tape;
    const Tensor loss = mean(sparse_softmax_cross_entropy(last(norm(hidden(x), true)), labels));
    adam.minimize(tape, loss);
    return loss;
  });
  const Tensor x = weights({8, 5});
  const Tensor labels = mod(arange(8), 3);
  for (int i = 0; i < 2; ++i) {
    step(x, labels);
  }
  // A thread's tensors are numbered in order.
  const auto next_number = [] { return detail::body(detail::symbol({})).id; };
  std::uint64_t fewest = UINT64_MAX;
  for (int i = 0; i < 2; ++i) {
    const std::uint64_t before = next_number();
    step(x, labels);
    fewest = std::min(fewest, next_number() - before - 1);
  }
  CHECK(fewest == 2);  // the result, and the caller's handle on it
}

TEST_CASE("a NaN at any place of any length comes out of a fused pass", "[kernels]") {
  const auto fused = trace([](const Tensor& x) {
    const Tensor y = x * 2;
    return Tensors{relu(y), clip(y, 3, 4), maximum(y, 5), maximum(5, y)};
  });
  int wrong = 0;
  for (std::int64_t length = 1; length <= 67; ++length) {
    for (std::int64_t place = 0; place < length; ++place) {
      const Tensor x = with_slice(ones({length}), {place}, nan);
      for (const Tensor& result : fused(x)) {
        wrong += same(isnan(result), isnan(x)) ? 0 : 1;
      }
    }
  }
  CHECK(wrong == 0);
}

}  // namespace reel::test
