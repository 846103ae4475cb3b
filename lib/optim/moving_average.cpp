#include <reel/moving_average.hpp>

#include <unordered_set>

#include <reel/collection.hpp>

#include "base/room.hpp"
#include "base/settings.hpp"
#include "ops/all.hpp"
#include "optim/state_home.hpp"

namespace reel::optim {

using namespace detail;

namespace {

std::uint64_t id_of(const Variable& variable) { return body(handle_of(variable)).id; }

Variable make_average(const std::string& name, const Spec& spec, const Initializer& start,
                      const Variable& beside = {}) {
  if (!is_floating(spec.dtype) || !spec.shape.is_known()) {
    fail("MovingAverage: \"{}\" needs a floating-point value of known shape, got {}", name,
         describe(spec.dtype, spec.shape));
  }
  const Spec wide{computed_as(spec.dtype), spec.shape};
  const auto restart = [wide](const Tensor& weights) {
    return weights.defined() ? cast(weights, wide.dtype) : zeros(wide.shape, wide.dtype);
  };
  return make_variable(
      {.name = scoped_name(name),
       .spec = wide,
       .initializer = start,
       .trainable = false,
       .beside = beside,
       .of_optimizer = std::make_shared<OptimizerState>(OptimizerState{
           "MovingAverage", 0, name, beside.defined() ? &state_of(beside) : nullptr, restart})});
}

std::vector<Variable> parts_of(const std::vector<Variable>& variables) {
  std::vector<Variable> parts;
  std::unordered_set<std::uint64_t> seen;
  for (const Variable& whole : variables) {
    for (const Variable& part : whole.parts()) {
      if (seen.insert(id_of(part)).second) {
        parts.push_back(part);
      }
    }
  }
  return parts;
}

}  // namespace

MovingAverage::MovingAverage(MovingAverageOptions options) : options_(std::move(options)) {
  require_share("MovingAverage: decay", options_.decay);
}

Tensor MovingAverage::decay(DType dtype) const {
  if (!options_.updates.defined()) {
    return tensor(options_.decay, dtype);
  }
  const Tensor count = cast(options_.updates, dtype);
  return minimum(options_.decay, (1 + count) / (10 + count));
}

Tensor MovingAverage::change(const Variable& average, const Tensor& value) const {
  const DType wide = average.dtype();
  if (computed_as(value.dtype()) != wide) {
    fail("MovingAverage: \"{}\" is {}, but the value is {}", key_of(average), wide,
         describe(value));
  }
  return (average - cast(value, wide)) * (1 - decay(wide));
}

Operation MovingAverage::apply(const std::optional<std::vector<Variable>>& variables) {
  const HiddenFromTapes hidden;
  const std::vector<Variable> averaged = parts_of(variables ? *variables : trainable_variables());
  if (averaged.empty()) {
    fail("MovingAverage: there are no variables; make them in a graph or Store, or list them");
  }
  for (const Variable& variable : averaged) {
    const MakingState making(*this, variable);
    if (average(variable).defined()) {
      continue;
    }
    const Variable made = make_average(
        key_of(variable) + '/' + options_.name, {variable.dtype(), variable.shape()},
        [&](const Shape&, DType wide) { return cast(variable, wide); }, variable);
    finish_making(made, [&] {
      const Registry& registry = *current_context().registry;
      const std::lock_guard lock(registry.mutex);
      std::vector<std::any> unlisted;
      std::vector<std::any>& listed = registry.owner == Registry::Owner::thread
                                          ? unlisted
                                          : get_collection_ref(keys::moving_average_variables);
      make_room(listed);
      std::any item = variable;
      decltype(of_variables_) added{{id_of(variable), made}};
      track_slot(variable, "average", made);  // the last that can fail
      of_variables_.merge(added);
      listed.push_back(std::move(item));
    });
  }
  std::vector<Tensor> handles;
  handles.reserve(averaged.size());
  for (const Variable& variable : averaged) handles.push_back(handle_of(average(variable)));
  AtomicUpdates whole(InputList(handles.begin(), handles.end()));
  std::vector<Operation> updates;
  updates.reserve(averaged.size());
  for (const Variable& variable : averaged) {
    const Variable shadow = average(variable);
    updates.emplace_back(shadow.assign_sub(change(shadow, variable)));
  }
  return whole.commit(std::move(updates), options_.name);
}

Tensor MovingAverage::apply(std::string_view name, const Tensor& value) {
  const HiddenFromTapes hidden;
  const auto [average, biased, steps] = state_for(name, value);
  if (!options_.zero_debias) {
    return cast(average.assign_sub(change(average, value)), value.dtype());
  }
  const Tensor total = biased.assign_sub(change(biased, value));
  return cast(average.assign(total / (1 - pow(decay(steps.dtype()), steps.assign_add(1)))),
              value.dtype());
}

MovingAverage::OfTensor MovingAverage::state_for(std::string_view name, const Tensor& value) {
  const MakingState making(*this, {});
  OfTensor& state = of_tensors_[std::string(name)];
  const auto make_once = [&](Variable& member, const char* ending, const Shape& shape) {
    if (member.defined()) {
      return;
    }
    const Variable made = make_average(fmt::format("{}/{}{}", name, options_.name, ending),
                                       {value.dtype(), shape}, init::zeros());
    finish_making(made, [&] { member = track(std::string(name) + ending, made); });
  };
  make_once(state.average, "", value.shape());
  if (options_.zero_debias) {
    make_once(state.biased, "/biased", value.shape());
    make_once(state.steps, "/local_step", {});
  }
  return state;
}

Variable MovingAverage::average(const Variable& variable) const {
  const std::lock_guard lock(mutex_of(*this));
  const auto found = of_variables_.find(id_of(variable));
  return found == of_variables_.end() ? Variable() : found->second;
}

Variable MovingAverage::average(std::string_view name) const {
  const std::lock_guard lock(mutex_of(*this));
  const auto found = of_tensors_.find(name);
  return found == of_tensors_.end() ? Variable() : found->second.average;
}

std::map<std::string, Variable> MovingAverage::variables_to_restore(
    const std::optional<std::vector<Variable>>& averaged) const {
  std::vector<Variable> chosen = averaged ? *averaged : trainable_variables();
  if (!averaged) {
    std::ranges::copy(get_collection<Variable>(keys::moving_average_variables),
                      std::back_inserter(chosen));
  }
  std::map<std::string, Variable> by_key;
  std::unordered_set<std::uint64_t> taken;
  for (const Variable& variable : parts_of(chosen)) {
    const Variable known = average(variable);
    by_key.emplace(known.defined() ? key_of(known) : key_of(variable) + '/' + options_.name,
                   variable);
    taken.insert(id_of(variable));
  }
  for (const Variable& variable : variables_to_save()) {
    if (!taken.contains(id_of(variable))) {
      by_key.emplace(key_of(variable), variable);
    }
  }
  return by_key;
}

}  // namespace reel::optim
