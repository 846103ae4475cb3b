#include "trace/plan/weights.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "core/apply.hpp"
#include "core/placement.hpp"
#include "core/weight_cache.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "trace/rewrite/passes.hpp"

namespace reel::detail {
namespace {

// How a result follows from its sources. Equal ones share a result, whichever plans they are in.
struct Recipe {
  // An op, or with no primitive a source or a small constant.
  struct Step {
    bool operator==(const Step& other) const {
      const auto has_same_bits = [](const Body& a, const Body& b) {
        return a.dtype == b.dtype && a.shape == b.shape &&
               std::memcmp(a.data, b.data, a.bytes()) == 0;
      };
      return primitive == other.primitive && operands == other.operands &&
             attributes == other.attributes && device == other.device &&
             constant.defined() == other.constant.defined() &&
             (!constant.defined() || has_same_bits(body(constant), body(other.constant)));
    }

    const Primitive* primitive = nullptr;
    KeptAttributes attributes{};
    ValueList operands{};  // earlier steps, or which source it is
    Tensor constant{};
    Device device{};
    const Node* node = nullptr;  // a cache compares recipes that outlive it, but runs none
  };

  Tensor compute(Inputs sources) const {
    std::vector<Tensor> values;
    values.reserve(steps.size());
    for (const Step& step : steps) {
      values.push_back(step.primitive != nullptr ? run(step, values)
                       : step.constant.defined() ? step.constant
                                                 : sources[step.operands[0]]);
    }
    // A kept result must not keep its source alive.
    const auto shares = [&](const Input& source) {
      return body(*source.tensor).buffer.get() == body(values.back()).buffer.get();
    };
    return std::ranges::any_of(sources, shares) ? dense_copy(values.back()) : values.back();
  }

  static Tensor run(const Step& step, const std::vector<Tensor>& values) try {
    InputList inputs;
    for (const int operand : step.operands) inputs.emplace_back(values[operand]);
    const RunningOn there(step.device);
    return evaluate(*step.primitive, inputs, step.attributes)[0];
  } catch (Error& error) {
    blame(error, *step.node);
    throw;
  }

  std::vector<Step> steps;
  std::uint64_t hash = 0;
};

struct RecipeAttributes {
  std::shared_ptr<const Recipe> recipe;
  bool operator==(const RecipeAttributes& other) const {
    return recipe == other.recipe || recipe->steps == other.recipe->steps;
  }
  std::uint64_t hash() const { return recipe->hash; }
};

Tensors find_or_compute(Inputs sources, Attributes attributes) {
  SmallVector<WeightView, 8> views;
  for (const Input& source : sources) views.push_back(weight_view(*source.tensor));
  return {alias(derived_from(views, attributes, [&] {
    return attributes.as<RecipeAttributes>().recipe->compute(sources);
  }))};
}

class WeightSplitter {
 public:
  explicit WeightSplitter(Program& program)
      : program_(program), written_(program.written_slots()), weights_(program.values.size()) {}

  void run() {
    for (int value = 0; value < std::ssize(weights_); ++value) {
      if (program_.is_constant(value) && !program_.layout(value).slot &&
          !is_opaque(program_.layout(value).dtype)) {
        weights_[value] = Weight{program_.values[value], program_.layout(value).bytes()};
      }
    }
    for (const Instruction& instruction : program_.instructions) {
      if (!derives_weight(instruction)) keep_inputs_of(instruction);
    }
    std::map<int, Instruction> replacements;  // by the value that each gives
    for (const int value : kept_) {
      if (auto found = with_recipe(value)) replacements.emplace(value, *std::move(found));
    }
    if (replacements.empty()) return;
    for (Instruction& instruction : program_.instructions) {
      if (instruction.outputs.size() != 1) continue;
      if (const auto found = replacements.find(instruction.outputs[0]);
          found != replacements.end()) {
        instruction = std::move(found->second);
      }
    }
    remove_unused(program_);
  }

 private:
  // It bounds the work for each result, and the depth of `add_step`.
  static constexpr int most_steps = 64;
  // Finding a result takes as long as a kernel needs for a few vectors.
  static constexpr std::int64_t fewest_elements = 16;
  // Each recording makes its own scalars, sizes and axes, so they are compared by value.
  static constexpr std::size_t largest_compared = 256;

  struct Weight {
    Tensor layout;                 // with the strides of a run; undefined for any other value
    std::size_t source_bytes = 0;  // of all that it comes from
    int steps = 0;
    const Instruction* maker = nullptr;  // null for a source
    bool is_view = false;
  };

  bool derives_weight(const Instruction& instruction) {
    const Primitive& primitive = *instruction.primitive;
    if (instruction.outputs.size() != 1 || !program_.has_fixed_sizes(instruction)) return false;
    const int output = instruction.outputs[0];
    const Body& result = program_.layout(output);
    if (&primitive == &read_variable_op &&
        !written_.contains(program_.layout(instruction.inputs[0]).slot.get())) {
      weights_[output] = Weight{program_.values[output], result.bytes()};
      return true;
    }
    if (primitive.run != nullptr || primitive.infer == nullptr ||
        primitive.effect != Effect::none) {
      return false;
    }
    Weight weight{program_.values[output], 0, 1, &instruction};
    InputList inputs;
    for (const int input : instruction.inputs) {
      if (!weights_[input].layout.defined()) return false;
      weight.source_bytes += weights_[input].source_bytes;
      weight.steps += weights_[input].steps;
      inputs.emplace_back(weights_[input].layout);
    }
    if (auto placement = placement_of(instruction, inputs, result.shape)) {
      weight.layout = share(*inputs[0].tensor,
                            view_of(body(*inputs[0].tensor), result.shape, *std::move(placement)));
      weight.is_view = true;
    }
    // A GPU reports a bad index later, when the result would have been kept already.
    const bool may_fail_later = is_gpu(result.device) && primitive.view == nullptr &&
                                &primitive != &concat_op && !program_.can_fuse(instruction);
    // Keeping a result must cost no more memory than a cast to a wider type does.
    if (weight.steps > most_steps || may_fail_later ||
        (!weight.is_view && result.bytes() > 2 * weight.source_bytes)) {
      return false;
    }
    weights_[output] = std::move(weight);
    return true;
  }

  void keep_inputs_of(const Instruction& user) {
    if (user.primitive->effect != Effect::none || user.outputs.empty()) return;
    for (int input : user.inputs) {
      if (!weights_[input].layout.defined()) continue;
      const std::int64_t size = program_.layout(input).size;
      while (weights_[input].is_view) input = weights_[input].maker->inputs[0];
      const Instruction* maker = weights_[input].maker;
      // A chain of its size reads the sources as fast as it would read the result.
      if (maker != nullptr && program_.layout(input).size >= fewest_elements &&
          (program_.layout(user.outputs[0]).size != size || !program_.can_fuse(user) ||
           !program_.can_fuse(*maker))) {
        kept_.insert(input);
      }
    }
  }

  // Nothing if it has no source, with whose buffer the result could be kept.
  std::optional<Instruction> with_recipe(int result) {
    recipe_ = {};
    sources_ = {};
    steps_.clear();
    add_step(result, true);
    if (sources_.empty()) return std::nullopt;
    // The result is kept with the first source, which bounds what it keeps by its own size.
    const auto largest = static_cast<int>(
        std::ranges::max_element(sources_, {}, [&](int x) { return program_.layout(x).bytes(); }) -
        sources_.begin());
    std::swap(sources_[0], sources_[largest]);
    for (Recipe::Step& step : recipe_.steps) {
      if (step.primitive == nullptr && !step.constant.defined()) {
        step.operands[0] =
            static_cast<int>(std::ranges::find(sources_, step.operands[0]) - sources_.begin());
      }
      recipe_.hash = hash_of(recipe_.hash, step.primitive, step.attributes, step.operands);
    }
    const Instruction& last = *weights_[result].maker;
    return Instruction{
        &weights_op, KeptAttributes(RecipeAttributes{std::make_shared<Recipe>(std::move(recipe_))}),
        sources_,    last.outputs,
        last.node,   last.scope};
  }

  int add_step(int value, bool is_result) {
    if (const auto known = steps_.find(value); known != steps_.end()) return known->second;
    Recipe::Step step;
    const Instruction* maker = weights_[value].maker;
    const Tensor& original = program_.values[program_.original_of(value)];
    if (maker != nullptr && (is_result || !kept_.contains(value))) {
      step = {maker->primitive, maker->attributes, {}, {}, program_.layout(value).device,
              maker->node};
      for (const int input : maker->inputs) step.operands.push_back(add_step(input, false));
    } else if (original.has_value() && original.device() == cpu() &&
               body(original).bytes() <= largest_compared) {
      step.constant = dense_copy(original);
    } else {
      step.operands = {value};
      sources_.push_back(value);
    }
    recipe_.steps.push_back(std::move(step));
    return steps_[value] = static_cast<int>(recipe_.steps.size()) - 1;
  }

  Program& program_;
  std::unordered_set<const Slot*> written_;
  std::vector<Weight> weights_;  // by value
  std::unordered_set<int> kept_;
  // Of the latest result.
  Recipe recipe_;
  ValueList sources_;
  std::map<int, int> steps_;  // by value
};

}  // namespace

REEL_PRIMITIVE(weights_op){.name = "Weights",
                           .function = "",
                           .infer = [](Inputs, Attributes, Specs&) {},
                           .run = find_or_compute};

void split_off_weights(Program& program) { WeightSplitter(program).run(); }

std::vector<std::string_view> ops_of_weights(const Instruction& instruction) {
  std::vector<std::string_view> names;
  for (const Recipe::Step& step : instruction.attributes.as<RecipeAttributes>().recipe->steps) {
    if (step.primitive != nullptr) names.push_back(step.primitive->name);
  }
  return names;
}

}  // namespace reel::detail
