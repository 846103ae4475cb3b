// A stretch of ops that tapes see as one, and whose gradient runs it again.
#include <reel/differentiation.hpp>

#include <algorithm>
#include <unordered_map>

#include "autodiff/history.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// Pure calls, with their tensors replaced by numbers. The last call gives the result.
struct Stretch {
  struct Step {
    const Primitive* primitive;
    KeptAttributes attributes;
    SmallVector<int, 4> inputs;
    int first_output;
  };

  std::vector<Step> steps;
  std::vector<int> arguments;  // the tensors that come from outside
  int tensors = 0;

  Tensor run(std::span<const Tensor> given) const {
    std::vector<Tensor> values(tensors);
    for (std::size_t i = 0; i < given.size(); ++i) values[arguments[i]] = given[i];
    for (const Step& step : steps) {
      InputList inputs;
      for (const int input : step.inputs) inputs.emplace_back(values[input]);
      std::ranges::move(apply_all({*step.primitive, inputs, step.attributes}),
                        values.begin() + step.first_output);
    }
    return values.back();
  }
};

struct StretchAttributes {
  std::shared_ptr<const Stretch> stretch;
  bool operator==(const StretchAttributes&) const = default;
};

// Writes a stretch down. What an op on state gives counts as coming from outside.
class StretchWriter final : public Observer {
 public:
  struct Read {
    const Primitive* primitive;
    Tensor handle;
    Tensor value;
  };

  StretchWriter() : kept_inputs_before_(std::exchange(listeners.keeps_all_inputs, true)) {
    listen();
  }
  ~StretchWriter() override { listeners.keeps_all_inputs = kept_inputs_before_; }

  void observe(const Call& call, std::span<const Tensor> outputs) override {
    if (call.primitive.effect == Effect::reads)
      reads.push_back({&call.primitive, call.inputs[0], outputs[0]});
    if (call.primitive.effect != Effect::none) return;
    Stretch::Step step{&call.primitive, KeptAttributes(call.attributes), {}, 0};
    for (const Input& input : call.inputs) step.inputs.push_back(number_of(*input.tensor));
    step.first_output = stretch.tensors;
    for (const Tensor& output : outputs) numbers_[body(output).id] = stretch.tensors++;
    stretch.steps.push_back(std::move(step));
  }

  Stretch stretch;
  std::vector<Tensor> arguments;
  std::vector<Read> reads;

 private:
  int number_of(const Tensor& input) {
    const auto [found, is_new] = numbers_.try_emplace(body(input).id, stretch.tensors);
    if (is_new) {
      stretch.arguments.push_back(stretch.tensors++);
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

void recompute_gradient(Backward& b) {
  History::differentiate(b, [&](Inputs in) -> Tensors {
    std::vector<Tensor> arguments;
    for (std::size_t i = 1; i < in.size(); ++i) {
      arguments.push_back(
          is_floating(in[i].dtype()) ? apply(barrier_op, {in[i]}, BarrierAttributes{}) : in[i]);
    }
    return {b.attributes.as<StretchAttributes>().stretch->run(arguments)};
  });
}

}  // namespace

// (result, arguments...) -> result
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
  std::optional<NoGradient> hidden(std::in_place);
  StretchWriter writer;
  const Tensor computed = identity(function());
  writer.stop_listening();
  const Tensor result = stop_gradient(computed);
  hidden.reset();

  for (const auto& [primitive, handle, value] : writer.reads)
    tell_tapes({*primitive, {handle}}, {&value, 1});
  InputList inputs{result};
  for (const Tensor& argument : writer.arguments) inputs.emplace_back(argument);
  return apply(recompute_op, inputs,
               StretchAttributes{std::make_shared<Stretch>(std::move(writer.stretch))});
}

}  // namespace reel
