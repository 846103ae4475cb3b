// What all optimizers share.
#include <reel/optim.hpp>

#include <algorithm>
#include <unordered_set>

#include <reel/collection.hpp>
#include <reel/creation.hpp>
#include <reel/math.hpp>

#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel::optim {
namespace {

using namespace detail;

std::vector<Gradient> paired(const std::vector<Tensor>& gradients,
                             const std::vector<Variable>& variables) {
  std::vector<Gradient> pairs;
  pairs.reserve(variables.size());
  for (std::size_t i = 0; i < variables.size(); ++i) pairs.push_back({gradients[i], variables[i]});
  return pairs;
}

// A weight that two layers share is listed by both, and must be stepped once.
std::vector<Variable> distinct(const std::vector<Variable>& listed) {
  std::vector<Variable> variables;
  for (const Variable& whole : listed) {
    std::ranges::move(whole.parts(), std::back_inserter(variables));
  }
  std::unordered_set<std::uint64_t> seen;
  std::erase_if(variables, [&](const Variable& variable) {
    return !seen.insert(body(handle_of(variable)).id).second;
  });
  return variables;
}

std::vector<Operation> updates_owed_by(const Tensor& loss) {
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  if (registry.owed_updates.empty() || !body(loss).recorded()) return {};
  std::unordered_set<std::uint64_t> ancestors;
  recorder_of(body(loss).node)
      ->visit_ancestors({&loss, 1}, [&](const Call&, std::span<const Tensor> outputs) {
        for (const Tensor& output : outputs) ancestors.insert(body(output).id);
      });
  std::vector<Operation> updates;
  for (const auto& [output, update] : registry.owed_updates) {
    if (ancestors.contains(body(output).id)) updates.push_back(update);
  }
  return updates;
}

// Everything is checked first, so that a refused step changes nothing.
std::vector<Gradient> checked(std::vector<Gradient> gradients, std::string_view optimizer) {
  std::erase_if(gradients, [](const Gradient& pair) { return !pair.gradient.defined(); });
  if (gradients.empty()) {
    fail(
        "{}: no variable has a gradient; the loss must be computed from trainable variables, while "
        "the tape is open",
        optimizer);
  }
  for (const auto& [gradient, variable] : gradients) {
    const Tensor& handle = handle_of(variable);
    // Outside the graph's scope, the optimizer's own state would be eager.
    if (!(handle.has_value() && gradient.has_value()) && listeners.recorder == nullptr) {
      fail<FailedPrecondition>(
          "{}: the graph of \"{}\" must be the default; see Graph::as_default()", optimizer,
          key_of(variable));
    }
    if (gradient.dtype() != handle.dtype() || !gradient.shape().compatible_with(handle.shape())) {
      fail("{}: variable \"{}\" is {}, but its gradient is {}", optimizer, key_of(variable),
           describe(handle), describe(gradient));
    }
  }
  return gradients;
}

}  // namespace

Rate::Rate(double rate) : read_([rate](DType dtype) { return tensor(rate, dtype); }) {}

Rate::Rate(Variable rate)
    : read_([rate = std::move(rate)](DType dtype) { return cast(rate, dtype); }) {}

Rate::Rate(Tensor rate)
    : read_([rate = std::move(rate)](DType dtype) { return cast(rate, dtype); }) {}

Operation Optimizer::minimize(Tape& tape, const Tensor& loss, const MinimizeOptions& options) {
  const std::vector<Variable> stepped =
      options.variables ? distinct(*options.variables) : tape.watched_variables();
  return step(paired(tape.gradients(loss, stepped), stepped), options.global_step,
              updates_owed_by(loss));
}

Operation Optimizer::minimize(const Tensor& loss, const MinimizeOptions& options) {
  const std::vector<Variable> stepped =
      distinct(options.variables ? *options.variables : trainable_variables());
  const std::vector<Gradient> pairs = [&] {
    const NameScope names("gradients");
    return paired(gradients(loss, stepped), stepped);
  }();
  Operation train = step(pairs, options.global_step, updates_owed_by(loss));
  if (current_context().registry->is_graph() && !is_recording_nested()) {
    add_to_collection(keys::train_op, train);
  }
  return train;
}

Operation Optimizer::apply_gradients(const std::vector<Gradient>& gradients,
                                     const Variable& global_step) {
  return step(gradients, global_step, {});
}

Operation Optimizer::step(const std::vector<Gradient>& gradients, const Variable& global_step,
                          std::vector<Operation> also) {
  const std::vector<Gradient> present = checked(gradients, name_);
  const NoGradient no_gradient;
  std::vector<Variable> stepped(present.size());
  std::ranges::transform(present, stepped.begin(), &Gradient::variable);
  build(stepped);
  std::ranges::move(update(present), std::back_inserter(also));
  if (global_step.defined()) also.emplace_back(global_step.assign_add(1));
  return group(also, name_);
}

const Variable& Optimizer::slot(const Variable& variable, const std::string& name) {
  const std::pair key(body(handle_of(variable)).id, name);
  if (const auto found = slots_.find(key); found != slots_.end()) return found->second;
  const Context& context = current_context();
  std::string full_name = fmt::format("{}{}/{}", context.variable_scope, key_of(variable), name_);
  const auto earlier =
      std::distance(slots_.lower_bound({key.first, ""}), slots_.lower_bound({key.first + 1, ""}));
  // Stores and graphs number repeated names themselves.
  if (earlier > 0 && context.registry->owner == Registry::Owner::thread) {
    full_name += fmt::format("_{}", earlier);
  }
  if (!variable.shape().is_known()) {
    fail("{}: variable \"{}\" needs a fixed shape", name_, key_of(variable));
  }
  variables_.push_back(make_variable({.name = full_name,
                                      .spec = {variable.dtype(), variable.shape()},
                                      .initializer = init::zeros(),
                                      .trainable = false}));
  track_slot(variable, name, variables_.back());
  return slots_.emplace(key, variables_.back()).first->second;
}

Variable Optimizer::add_state(const std::string& name, const Tensor& initial_value) {
  return track(name, variables_.emplace_back(
                         make_variable({.name = scoped_name(name),
                                        .spec = {initial_value.dtype(), initial_value.shape()},
                                        .initializer = init::constant(initial_value),
                                        .trainable = false})));
}

}  // namespace reel::optim
