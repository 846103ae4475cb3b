// A segment of ops that tapes see as one, and whose gradient runs it again.
#include <reel/differentiation.hpp>

#include <algorithm>
#include <unordered_map>

#include "autodiff/history.hpp"
#include "autodiff/recompute.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// Pure calls, with their tensors replaced by numbers. The last call gives the result.
struct Segment {
  struct Step {
    const Primitive* primitive;
    KeptAttributes attributes;
    SmallVector<int, 4> inputs;
    SmallVector<int, 2> outputs;
  };

  std::vector<Step> steps;
  std::vector<int> arguments;  // the tensors that come from outside
  std::vector<int> made;       // the others
  Specs specs;                 // of those
  int tensors = 0;

  // The values of `made`, or at least those for which `is_wanted`.
  Tensors run(Inputs given, FunctionRef<bool(std::size_t)> is_wanted) const {
    std::vector<bool> needed(tensors);
    for (std::size_t i = 0; i < made.size(); ++i) {
      needed[made[i]] = is_wanted(i);
    }
    const auto is_needed = [&](const Step& step) {
      return std::ranges::any_of(step.outputs, [&](int output) { return bool{needed[output]}; });
    };
    for (std::size_t i = steps.size(); i-- > 0;) {
      if (!is_needed(steps[i])) {
        continue;
      }
      for (const int input : steps[i].inputs) {
        needed[input] = true;
      }
    }

    std::vector<Tensor> values(tensors);
    for (std::size_t i = 0; i < given.size(); ++i) {
      values[arguments[i]] = given[i];
    }
    for (const Step& step : steps) {
      if (!is_needed(step)) {
        continue;
      }
      InputList inputs;
      for (const int input : step.inputs) {
        inputs.emplace_back(values[input]);
      }
      const Tensors outputs = apply_all({*step.primitive, inputs, step.attributes});
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        values[step.outputs[i]] = outputs[i];
      }
    }
    Tensors results;
    for (const int number : made) {
      results.push_back(values[number]);
    }
    return results;
  }
};

struct SegmentAttributes {
  std::shared_ptr<const Segment> segment;
  bool operator==(const SegmentAttributes&) const = default;
};

// Writes a segment down. What an op on state gives counts as coming from outside.
class SegmentWriter final : public Observer {
 public:
  struct Read {
    const Primitive* primitive;
    Tensor handle;
    Tensor value;
  };

  struct Recorded {
    const Primitive* primitive;
    KeptAttributes attributes;
    Tensors inputs;
    Tensors outputs;
  };

  SegmentWriter() : kept_inputs_before_(std::exchange(listeners.keeps_all_inputs, true)) {
    listen();
  }
  ~SegmentWriter() override { listeners.keeps_all_inputs = kept_inputs_before_; }

  void observe(const Call& call, std::span<const Tensor> outputs) override {
    if (listeners.recorder != nullptr) {
      Recorded& kept = recorded.emplace_back(Recorded{&call.primitive,
                                                      KeptAttributes(call.attributes),
                                                      {},
                                                      Tensors(outputs.begin(), outputs.end())});
      for (const Input& input : call.inputs) {
        kept.inputs.push_back(*input.tensor);
      }
      repeatable &= !call.primitive.deferred || call.primitive.effect == Effect::none;
    }
    if (call.primitive.effect == Effect::reads) {
      reads.push_back({&call.primitive, call.inputs[0], outputs[0]});
    }
    if (call.primitive.effect > Effect::checks && !call.primitive.is_collective) {
      return;
    }
    Segment::Step step{&call.primitive, KeptAttributes(call.attributes), {}, {}};
    for (const Input& input : call.inputs) {
      step.inputs.push_back(number_of(*input.tensor));
    }
    for (const Tensor& output : outputs) {
      step.outputs.push_back(numbers_[body(output).id] =
                                 segment.made.emplace_back(segment.tensors++));
      stand_ins.push_back(symbol(segment.specs.emplace_back(Spec{output.dtype(), output.shape()})));
      body(stand_ins.back()).id = body(output).id;
    }
    segment.steps.push_back(std::move(step));
  }

  Segment segment;
  std::vector<Tensor> arguments;
  std::vector<Tensor> stand_ins;  // for what was made, without the elements
  std::vector<Read> reads;
  std::vector<Recorded> recorded;
  bool repeatable = true;  // no node has a branch or loop with state inside

 private:
  int number_of(const Tensor& input) {
    const auto [found, is_new] = numbers_.try_emplace(body(input).id, segment.tensors);
    if (is_new) {
      segment.arguments.push_back(segment.tensors++);
      arguments.push_back(input);
    }
    return found->second;
  }

  std::unordered_map<std::uint64_t, int> numbers_;
  bool kept_inputs_before_;
};

// No two are equal, which keeps a plan from merging the second pass with the first.
struct BarrierAttributes {
  bool operator==(const BarrierAttributes& /*other*/) const { return false; }
};

}  // namespace

REEL_PRIMITIVE(barrier_op){
    .name = "OptimizationBarrier",
    .function = "recompute",
    .infer = like_input<Accepts::anything>,
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .view = same_view,
};

namespace {

// Runs the segment on the inputs from `first` on.
Tensors second_pass(Inputs in, std::size_t first, Attributes attributes,
                    FunctionRef<bool(std::size_t)> is_wanted) {
  Tensors arguments;
  for (std::size_t i = first; i < in.size(); ++i) {
    arguments.push_back(is_floating(in[i].dtype()) ? apply(barrier_op, {in[i]}, BarrierAttributes{})
                                                   : in[i]);
  }
  return attributes.as<SegmentAttributes>().segment->run(
      InputList(arguments.begin(), arguments.end()), is_wanted);
}

void recompute_gradient(Backward& b) {
  const std::size_t last = b.attributes.as<SegmentAttributes>().segment->made.size() - 1;
  History::differentiate(b, [&](Inputs in) -> Tensors {
    return {second_pass(in, 1, b.attributes, [&](std::size_t i) { return i == last; })[last]};
  });
}

// arguments -> all that the segment makes. Tapes are told of it for the sake of intermediate
// results that the function stores somewhere, and that are used later.
REEL_PRIMITIVE(intermediates_op){
    .name = "RecomputedValues",
    .function = "recompute",
    .infer = [](Inputs, Attributes attributes,
                Specs& out) { out = attributes.as<SegmentAttributes>().segment->specs; },
    .gradient =
        [](Backward& b) {
          History::differentiate(b, [&](Inputs in) {
            return second_pass(in, 0, b.attributes,
                               [&](std::size_t i) { return b.grad(i).defined(); });
          });
        },
    .keeps = Keeps::inputs,
    .run =
        [](Inputs in, Attributes attributes) {
          const Unobserved unobserved;
          return second_pass(in, 0, attributes, [](std::size_t) { return true; });
        },
};

}  // namespace

// (result, arguments...) -> result. The result gets no gradient, since the second pass stands in
// for the first.
REEL_PRIMITIVE(recompute_op){
    .name = "Recompute",
    .function = "recompute",
    .infer = like_input<Accepts::anything>,
    .gradient = recompute_gradient,
    .keeps = Keeps::inputs,
    .view = same_view,
};

}  // namespace detail

Tensor recompute(const std::function<Tensor()>& function) {
  using namespace detail;
  std::optional<HiddenFromTapes> hidden(std::in_place);
  SegmentWriter writer;
  Tensor computed = identity(function());
  writer.stop_listening();
  hidden.reset();
  if (!writer.repeatable) {
    for (const auto& [primitive, attributes, inputs, outputs] : writer.recorded) {
      tell_tapes({*primitive, InputList(inputs.begin(), inputs.end()), attributes}, outputs);
    }
    return computed;
  }

  for (const auto& [primitive, handle, value] : writer.reads) {
    tell_tapes({*primitive, {handle}}, {&value, 1});
  }
  const SegmentAttributes attributes{std::make_shared<Segment>(std::move(writer.segment))};
  InputList inputs{computed};
  for (const Tensor& argument : writer.arguments) {
    inputs.emplace_back(argument);
  }
  tell_tapes({intermediates_op, {inputs.data() + 1, writer.arguments.size()}, attributes},
             writer.stand_ins);
  return apply(recompute_op, inputs, attributes);
}

}  // namespace reel
