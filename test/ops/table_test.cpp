// The tests that every row of the op table must pass.
#include <algorithm>
#include <cmath>
#include <set>

#include "core/recorder.hpp"
#include "cuda/on_gpu.hpp"
#include "ops/cases.hpp"
#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

Tensor numerical_derivative(const Function& scalar, Tensors inputs, std::size_t position) {
  constexpr double step = 1e-6;
  const Tensor x = inputs[position];
  std::vector<double> slopes(x.size());
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    for (const double direction : {1, -1}) {
      auto moved = x.to_vector<double>();
      moved[i] += direction * step;
      inputs[position] = tensor(moved, x.shape());
      slopes[i] += direction * scalar(inputs).item<double>() / (2 * step);
    }
  }
  return tensor(slopes, x.shape());
}

// The same values, with the axes stored in reverse order and gaps between the elements.
Tensor strided(const Tensor& x) {
  Shape doubled = transpose(x).shape();
  doubled.push_back(2);
  return transpose(contiguous(broadcast_to(expand_dims(transpose(x), -1), doubled))(ellipsis, 1));
}

// Sees each call, as a tape does.
class Spy : detail::Observer {
 public:
  using See = std::function<void(const detail::Call&, std::span<const Tensor>)>;

  explicit Spy(See see) : see_(std::move(see)) { listen(); }

 private:
  void observe(const detail::Call& call, std::span<const Tensor> outputs) override {
    const NoGradient unseen;
    see_(call, outputs);
  }

  See see_;
};

// Records `function` on placeholders of unknown extents, and runs it.
Tensor run_in_graph(const Function& function, const Tensors& inputs,
                    const SessionOptions& options) {
  const Graph graph;
  const Scope recording = graph.as_default();
  Tensors placeholders;
  Feeds feeds;
  for (const Tensor& input : inputs) {
    placeholders.push_back(placeholder_like(input));
    feeds.push_back({placeholders.back(), input});
  }
  const Tensor output = function(placeholders);
  Tensor result = Session(graph, options).run(output, feeds);
  CHECK(output.shape().compatible_with(result.shape()));
  return result;
}

// Repeats the inputs along each axis of this extent.
Tensors with_doubled(Tensors inputs, std::int64_t extent) {
  for (Tensor& x : inputs) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      x = x.shape()[axis] == extent ? concat({x, x}, axis) : x;
    }
  }
  return inputs;
}

// Records `function` in a Tracer, on inputs whose shapes are data, and replays it on `others`.
Tensor replay_resized(const Function& function, const Tensors& inputs, const Tensors& others) {
  Tensors rooms;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    rooms.push_back(concat({flatten(inputs[i], 0), flatten(others[i], 0)}));
  }
  const Tracer tracer;
  Tensors resizable;
  Feeds feeds;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor shape = tracer.input("shape", shape_of(inputs[i]));
    const Tensor first = tracer.input("first", tensor(0, int64));
    resizable.push_back(reshape(gather(rooms[i], first + arange(prod(shape))), shape));
    feeds.push_back({shape, shape_of(others[i])});
    feeds.push_back({first, size_of(inputs[i])});
  }
  return eval(function(resizable), feeds);
}

}  // namespace

TEST_CASE("every op matches its reference in each floating-point type", "[kernels][table]") {
  for_each_case(Cases::all, [](const Row& row, const Tensors& sample) {
    for (const DType dtype : {float64, float32, float16, bfloat16}) {
      INFO(to_string(dtype));
      const Tensors inputs = as_type(sample, dtype);
      const Tensor result = row.call(inputs);
      const Tensor expected = cast(row.reference(as_type(inputs, float64)), result.dtype());
      CHECK(near(result, expected, tolerance_for(row, dtype, inputs)));
    }
  });
}

TEST_CASE("ops on integers match their references exactly", "[table]") {
  for_each_case(Cases::samples, [](const Row& row, Tensors sample) {
    if (!row.takes_integers) {
      return;
    }
    for (const std::size_t position : floating_positions(sample)) {
      sample[position] *= 2.5;
    }
    for (const DType dtype : {int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
      INFO(to_string(dtype));
      const Tensors inputs = as_type(sample, dtype);
      const Tensor result = row.call(inputs);
      // Through int64, so that a negative result wraps in an unsigned type.
      CHECK(same(result, cast(cast(row.reference(inputs), int64), result.dtype())));
    }
  });
}

TEST_CASE("first and second derivatives match finite differences", "[kernels][table]") {
  for_each_case(Cases::samples, [](const Row& row, const Tensors& inputs) {
    if (!row.differentiable) {
      return;
    }
    const Function scalar = scalar_of(row.call, inputs);
    for (const std::size_t first : floating_positions(inputs)) {
      INFO("by input " << first);
      const Function slope = derivative_of(scalar, first);
      CHECK(near(slope(inputs), numerical_derivative(scalar, inputs, first), 1e-5));
      const Function of_slope = scalar_of(slope, inputs);
      // The differences lose digits in proportion to the function's size.
      const double tolerance = 1e-5 + 1e-9 * of_slope(inputs).item<double>();
      for (const std::size_t second : floating_positions(inputs)) {
        INFO("then by input " << second);
        CHECK(near(derivative_of(of_slope, second)(inputs),
                   numerical_derivative(of_slope, inputs, second), tolerance));
      }
    }
  });
}

TEST_CASE("float32 gradients match float64's, on empty and large inputs too", "[kernels][table]") {
  for_each_case(Cases::all, [](const Row& row, const Tensors& sample) {
    const Tensors inputs = as_type(sample, float32);
    const auto is_moderate = [](const Tensor& x) {
      return x.size() == 0 || max(abs(cast(x, float64))).item<double>() < 10;
    };
    if (!row.differentiable || !std::ranges::all_of(inputs, is_moderate)) {
      return;
    }
    for (const std::size_t position : floating_positions(inputs)) {
      const Function slope = derivative_of(scalar_of(row.call, inputs), position);
      const Tensor exact = slope(as_type(inputs, float64));
      const Tensor scale = maximum(max(abs(exact)), 1);
      CHECK(exact.shape() == inputs[position].shape());
      CHECK(near(cast(slope(inputs), float64) / scale, exact / scale, 1e-4));
    }
  });
}

TEST_CASE("strided inputs give what dense ones do", "[kernels][table]") {
  for_each_case(Cases::all, [](const Row& row, const Tensors& inputs) {
    Tensors views(inputs.size());
    std::ranges::transform(inputs, views.begin(), strided);
    CHECK(near(row.call(views), row.call(inputs), 1e-12));
  });
}

TEST_CASE("a replay gives the eager bits, or where a form is raised, is as near to float64",
          "[table]") {
  for_each_case(Cases::all, [](const Row& row, const Tensors& sample) {
    const Tensors inputs = as_type(sample, float32);
    for (const Function& function : call_and_derivatives(row, inputs)) {
      const auto traced = trace(function);
      const Tensor replayed = traced(inputs);
      const Tensor eager = function(inputs);
      if (!mentions(traced.explain(inputs), "raise ")) {
        CHECK((row.same_bits ? same(replayed, eager) : near(replayed, eager)));
        continue;
      }
      const Tensor exact = function(as_type(inputs, float64));
      CHECK(near_in_scale(eager, exact, 1e-4));
      CHECK(near_in_scale(replayed, exact, 1e-4));
    }
  });
}

TEST_CASE("a graph with unknown extents gives the eager results, with and without rewrites",
          "[table]") {
  for_each_case(Cases::samples, [](const Row& row, const Tensors& inputs) {
    if (!row.follows_shapes) {
      return;
    }
    for (const Function& function : call_and_derivatives(row, inputs)) {
      for (const bool optimize : {true, false}) {
        CHECK(near(run_in_graph(function, inputs, {optimize}), function(inputs), 1e-10));
      }
    }
  });
}

TEST_CASE("a Tracer's replay follows sizes that depend on data", "[table]") {
  int replays = 0;
  for_each_case(Cases::samples, [&](const Row& row, const Tensors& inputs) {
    std::vector<Function> functions{row.call};
    const Function scalar = [&](const Tensors& in) { return mean(square(row.call(in) + 1)); };
    for (const std::size_t position : floating_positions(row.differentiable ? inputs : Tensors())) {
      functions.push_back(derivative_of(scalar, position));
    }
    for (const std::int64_t extent : row.follows_shapes ? inputs[0].shape() : Shape()) {
      const Tensors others = with_doubled(inputs, extent);
      INFO("doubling " << extent);
      for (const Function& function : functions) {
        if (refuses([&] { function(others); }, "")) continue;
        ++replays;
        CHECK(near(replay_resized(function, inputs, others), function(others), 1e-10));
      }
    }
  });
  CHECK(replays > 500);
}

TEST_CASE("an exported graph, imported again, gives what the original does", "[export][table]") {
  const bool fixed_shapes = GENERATE(false, true);
  for_each_case(Cases::samples, [&](const Row& row, const Tensors& sample) {
    const Tensors inputs = as_type(sample, float32);
    const std::vector<Function> functions = call_and_derivatives(row, inputs);
    const InGraph original;
    Case example;
    example.tolerance = std::max(row.tolerance, example.tolerance);
    Tensors placeholders;
    for (const Tensor& input : inputs) {
      const Tensor& fed = placeholders.emplace_back(
          row.follows_shapes && !fixed_shapes ? placeholder_like(input)
                                              : placeholder(input.dtype(), input.shape()));
      example.feeds[Operation(fed).name()] = input;
    }
    for (const Function& function : functions) {
      const Tensor result = identity(function(placeholders));
      example.expected[Operation(result).name()] = result;
    }
    original.session.initialize_remaining(example.feed_list());
    example.expected = original.session.run(example.expected, example.feed_list());
    const auto check = [&] {
      const Model model = exported_and_imported(original.graph, example);
      model.session.initialize_remaining(example.feed_list());
      example.check(model.session);
    };
    if (row.exports) {
      CHECK_NOTHROW(check());
    } else {
      CHECK(refuses<Unimplemented>(check, "TensorFlow"));
    }
  });
}

TEST_CASE("bad inputs get the same error eagerly and traced", "[table]") {
  for (const Row& row : all_rows()) {
    for (const Refusal& refusal : row.refuses) {
      INFO(row.name);
      CHECK(refuses([&] { row.call(refusal.inputs); }, refusal.message));
      CHECK(refuses([&] { trace(row.call)(refusal.inputs); }, refusal.message));
    }
  }
}

TEST_CASE("a fused primitive matches its decomposition", "[kernels][table]") {
  for_each_case(Cases::samples, [](const Row& row, const Tensors& inputs) {
    const std::vector<Function> functions = call_and_derivatives(row, inputs);
    const Spy spy([](const detail::Call& call, std::span<const Tensor> outputs) {
      if (call.primitive.decompose == nullptr) {
        return;
      }
      const detail::Tensors parts = call.primitive.decompose(call.inputs, call.attributes);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        CHECK(near(outputs[i], parts[i], 1e-9));
      }
    });
    for (const Function& function : functions) {
      function(inputs);
    }
  });
}

TEST_CASE("on a GPU, every op matches its reference in each type", "[.gpu][table]") {
  for_each_case(Cases::all, [](const Row& row, const Tensors& sample) {
    for (const DType dtype : {float64, float32, float16, bfloat16}) {
      INFO(to_string(dtype));
      const Tensors inputs = as_type(sample, dtype);
      const Tensor result = row.call(on_gpu(inputs));
      const Tensor expected = cast(row.reference(as_type(inputs, float64)), result.dtype());
      CHECK(near(result, expected, tolerance_for(row, dtype, inputs)));
    }
    Tensors views = on_gpu(sample);
    std::ranges::transform(views, views.begin(), strided);
    CHECK(near(row.call(views), row.call(sample), 1e-10));
  });
  for_each_case(Cases::samples, [](const Row& row, Tensors sample) {
    if (!row.takes_integers) {
      return;
    }
    for (const std::size_t position : floating_positions(sample)) {
      sample[position] *= 2.5;
    }
    for (const DType dtype : {int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
      INFO(to_string(dtype));
      CHECK(same(row.call(on_gpu(as_type(sample, dtype))), row.call(as_type(sample, dtype))));
    }
  });
}

TEST_CASE("on a GPU, two derivatives of every op match the host's", "[.gpu][table]") {
  for_each_case(Cases::samples, [](const Row& row, const Tensors& sample) {
    for (const DType dtype : {float64, float32}) {
      const Tensors inputs = as_type(sample, dtype);
      for (const Function& function : call_and_derivatives(row, inputs)) {
        const Tensor wanted = function(inputs);
        // Once by the inputs' device, and once by a scope.
        const auto in_scope = [&] {
          const DeviceScope scope(cuda(0));
          return function(inputs);
        };
        const Tensor got = dtype == float64 ? function(on_gpu(inputs)) : in_scope();
        CHECK(near_in_scale(got, wanted, dtype == float64 ? 1e-9 : 2e-4));
      }
    }
  });
}

TEST_CASE("on a GPU, a replay of every op matches the host's", "[.gpu][replays][table]") {
  for_each_case(Cases::samples, [](const Row& row, const Tensors& sample) {
    const Tensors inputs = as_type(sample, float32);
    const auto there = trace(row.call);
    const auto here = trace(row.call);
    for (int run = 0; run < 3; ++run) {
      CHECK(near(there(on_gpu(inputs)), here(inputs), std::max(row.tolerance, 1e-5)));
    }
    if (!row.follows_shapes) {
      return;
    }
    for (const Function& function : call_and_derivatives(row, sample)) {
      CHECK(near_in_scale(run_in_graph(function, sample, {.optimize = false, .device = cuda(0)}),
                          function(sample), 1e-9));
    }
  });
}

TEST_CASE("every primitive is reached by a row", "[table]") {
  std::set<std::string, std::less<>> reached;
  const std::function<void(const std::vector<Operation>&)> note = [&](const auto& operations) {
    for (const Operation& operation : operations) {
      reached.insert(operation.type());
      std::ranges::for_each(operation.bodies(), note);
    }
  };
  for_each_case(Cases::samples, [&](const Row& row, const Tensors& inputs) {
    const Graph graph;
    const std::vector<Function> functions = call_and_derivatives(row, inputs);
    const Scope recording = graph.as_default();
    Tensors placeholders;
    for (const Tensor& input : inputs) {
      placeholders.push_back(row.follows_shapes ? placeholder_like(input) : constant(input));
    }
    for (const Function& function : functions) {
      function(placeholders);
    }
    note(graph.operations());
  });
  for (const GraphRow row : graph_rows()) {
    const InGraph in_graph;
    const Spy spy([&](const detail::Call& call, std::span<const Tensor>) {
      reached.emplace(call.primitive.name);
    });
    for (const std::string& step : row(in_graph)) reached.insert(step);
    note(in_graph.graph.operations());
  }
  for (const std::string& step : steps_of_rule_rows()) reached.insert(step);
  REQUIRE(detail::ListedPrimitive::first() != nullptr);
  for (const auto* listed = detail::ListedPrimitive::first(); listed != nullptr;
       listed = listed->next) {
    INFO(listed->primitive.name);
    CHECK(reached.contains(listed->primitive.name));
  }
}

TEST_CASE("no two primitives share an opcode") {
  std::set<detail::Opcode> taken;
  for (const auto* listed = detail::ListedPrimitive::first(); listed != nullptr;
       listed = listed->next) {
    const detail::Primitive& primitive = listed->primitive;
    INFO(primitive.name);
    CHECK((primitive.opcode == detail::Opcode::none || taken.insert(primitive.opcode).second));
  }
  CHECK(taken.size() > 100);
}

}  // namespace reel::test
