// The step that all optimizers share.
#include <reel/optimizer.hpp>

#include <algorithm>
#include <unordered_set>

#include <reel/collection.hpp>
#include <reel/creation.hpp>
#include <reel/math.hpp>
#include <reel/sparse.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"
#include "ops/sparse.hpp"
#include "optim/state_home.hpp"

namespace reel::optim {
namespace {

using namespace detail;

Tensor divided(const Tensor& gradient, const Tensor& scale) {
  const auto shrunk = [&](const Tensor& x) {
    const DType wide = computed_as(x.dtype());
    return cast(cast(x, wide) / cast(scale, wide), x.dtype());
  };
  const std::optional<SparseRows> rows = sparse_rows(gradient);
  return rows ? sparse_like(gradient, {rows->indices, shrunk(rows->values)}) : shrunk(gradient);
}

void add_constraints(const std::vector<Variable>& variables, std::vector<Operation>& updates) {
  for (const Variable& variable : variables) {
    if (const Constraint& constraint = state_of(variable).constraint) {
      const ControlDependencies after(updates);
      updates.emplace_back(variable.assign(constraint(variable)));
    }
  }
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

std::vector<Operation> updates_owed_by(std::vector<Tensor> results) {
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  std::erase_if(results, [](const Tensor& x) { return !x.defined() || !body(x).recorded(); });
  if (registry.owed_updates.empty() || results.empty()) {
    return {};
  }
  std::unordered_set<std::uint64_t> ancestors;
  recorder_of(body(results[0]).node)
      ->visit_ancestors(results, [&](const Call&, std::span<const Tensor> outputs) {
        for (const Tensor& output : outputs) {
          ancestors.insert(body(output).id);
        }
      });
  std::vector<Operation> updates;
  for (const auto& [output, update] : registry.owed_updates) {
    if (ancestors.contains(body(output).id)) {
      updates.push_back(update);
    }
  }
  return updates;
}

// Everything is checked first, so that a refused step changes nothing.
std::vector<Gradient> checked(std::vector<Gradient> gradients, std::string_view optimizer) {
  std::erase_if(gradients, [](const Gradient& pair) { return !pair.gradient.defined(); });
  if (gradients.empty()) {
    fail(
        "{}: no variable has a gradient; the loss must be computed from trainable variables, while "
        "the tape is open, and a layer lists none before its first call",
        optimizer);
  }
  const Variable first = gradients[0].variable;
  std::erase_if(gradients, [](const Gradient& pair) {
    return handle_of(pair.variable).defined() && !pair.variable.trainable();
  });
  if (gradients.empty()) {
    fail("{}: only variables that are not trainable have gradients, such as \"{}\"", optimizer,
         key_of(first));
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

// Those of frozen variables are not stepped by, so they do not count toward the norm.
std::vector<Gradient> clipped(std::vector<Gradient> gradients, double limit) {
  std::vector<Tensor> slopes(gradients.size());
  std::ranges::transform(gradients, slopes.begin(), [](const Gradient& pair) {
    return pair.variable.trainable() ? pair.gradient : Tensor();
  });
  slopes = clip_by_global_norm(slopes, limit).tensors;
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    if (slopes[i].defined()) gradients[i].gradient = std::move(slopes[i]);
  }
  return gradients;
}

}  // namespace

Rate::Rate(double rate) : read_([rate](DType dtype) { return tensor(rate, dtype); }) {}

Rate::Rate(Variable rate)
    : read_([rate = std::move(rate)](DType dtype) { return cast(rate, dtype); }) {}

Rate::Rate(Tensor rate)
    : read_([rate = std::move(rate)](DType dtype) { return cast(rate, dtype); }) {}

Rate Rate::computed(const std::function<Tensor()>& schedule) {
  Rate rate(0.);
  rate.read_ = [schedule](DType dtype) { return cast(schedule(), dtype); };
  return rate;
}

std::vector<Tensor> Optimizer::run_backward(const BackwardPass& pass,
                                            const GradientOptions& options,
                                            const std::vector<Variable>& /*variables*/) {
  return pass(options);
}

std::vector<Gradient> Optimizer::gradients_by(const BackwardPass& backward, const Tensor& loss,
                                              const std::vector<Variable>& variables,
                                              const MinimizeOptions& options) {
  const Tensor scale = [&] {
    if (!inner_) return loss_scale();
    const MakingState making(*this, variables.empty() ? Variable() : variables[0]);
    return loss_scale();
  }();
  std::vector<Tensor> found = run_backward(
      backward,
      {.upstream =
           scale.defined() ? broadcast_to(cast(scale, loss.dtype()), shape_of(loss)) : Tensor()},
      variables);
  for (Tensor& gradient : found) {
    if (scale.defined() && gradient.defined()) {
      gradient = divided(gradient, scale);
    }
  }
  std::vector<Gradient> pairs;
  pairs.reserve(variables.size());
  for (std::size_t i = 0; i < variables.size(); ++i) {
    pairs.push_back({std::move(found[i]), variables[i]});
  }
  if (!accumulates()) {
    if (options.clip_norm) return clipped(std::move(pairs), *options.clip_norm);
    return pairs;
  }
  if (options.clip_norm) require_above_zero("clip_norm", *options.clip_norm);
  defer_clipping(options.clip_norm);
  const std::lock_guard lock(mutex_of(*this));
  awaits_step_ = true;
  return pairs;
}

void Optimizer::defer_clipping(std::optional<double> limit) {
  if (inner_) return inner_->defer_clipping(limit);
  const std::lock_guard lock(mutex_of(*this));
  clip_norm_ = limit;
}

std::vector<Gradient> Optimizer::compute_gradients(Tape& tape, const Tensor& loss,
                                                   const MinimizeOptions& options) {
  const std::vector<Variable> stepped =
      options.variables ? distinct(*options.variables) : tape.watched_variables();
  return gradients_by(
      [&](const GradientOptions& how) { return tape.gradients(loss, stepped, how); }, loss, stepped,
      options);
}

std::vector<Gradient> Optimizer::compute_gradients(const Tensor& loss,
                                                   const MinimizeOptions& options) {
  const std::vector<Variable> stepped =
      distinct(options.variables ? *options.variables : trainable_variables());
  const NameScope names("gradients");
  return gradients_by([&](const GradientOptions& how) { return gradients(loss, stepped, how); },
                      loss, stepped, options);
}

Operation Optimizer::minimize(Tape& tape, const Tensor& loss, const MinimizeOptions& options) {
  return step(checked(compute_gradients(tape, loss, options), name_), options.global_step,
              updates_owed_by({loss}));
}

Operation Optimizer::minimize(const Tensor& loss, const MinimizeOptions& options) {
  Operation train = step(checked(compute_gradients(loss, options), name_), options.global_step,
                         updates_owed_by({loss}));
  if (current_context().registry->is_graph() && !is_recording_nested()) {
    add_to_collection(keys::train_op, train);
  }
  return train;
}

Operation Optimizer::apply_gradients(const std::vector<Gradient>& gradients,
                                     const Variable& global_step) {
  std::vector<Tensor> slopes(gradients.size());
  std::ranges::transform(gradients, slopes.begin(), &Gradient::gradient);
  if (inner_) {
    // The limit of an earlier call does not hold for gradients from elsewhere.
    const std::lock_guard lock(mutex_of(*this));
    if (awaits_step_ == false) defer_clipping(std::nullopt);
  }
  // An optimizer inside another steps in a branch, and the outer one has run the updates.
  return step(
      take_given(checked(gradients, name_)), global_step,
      is_recording_nested() ? std::vector<Operation>() : updates_owed_by(std::move(slopes)));
}

// `gradients` have been checked.
Operation Optimizer::step(const std::vector<Gradient>& gradients, const Variable& global_step,
                          std::vector<Operation> also) {
  const HiddenFromTapes hidden;
  const FullPrecision as_stored;
  std::vector<Variable> stepped(gradients.size());
  std::ranges::transform(gradients, stepped.begin(), &Gradient::variable);
  if (listeners.recorder == nullptr && listeners.transaction == nullptr) {
    ThrowawayWatch::note_step(stepped);
  }
  std::vector<Tensor> handles;
  std::optional<double> clip_norm;
  const ForkDelay delay;  // a child gets these locks free, and whole steps
  {
    const MakingState making(*this, stepped[0]);
    handles.reserve(stepped.size() + shared_state_.size() + 1);
    std::ranges::transform(stepped, std::back_inserter(handles), handle_of);
    const auto id_of = [](const Tensor& handle) { return body(handle).id; };
    if (!std::ranges::equal(handles, built_for_, {}, id_of)) {
      build(stepped);
      built_for_.resize(handles.size());
      std::ranges::transform(handles, built_for_.begin(), id_of);
    }
    list_state(stepped, handles);
    clip_norm = clip_norm_;
    if (awaits_step_) awaits_step_ = false;
  }
  if (global_step.defined()) {
    handles.push_back(handle_of(global_step));
  }

  const NameScope names(name_);
  AtomicUpdates whole(InputList(handles.begin(), handles.end()));
  std::ranges::move(clip_norm ? update(clipped(gradients, *clip_norm)) : update(gradients),
                    std::back_inserter(also));
  if (!inner_) {
    add_constraints(stepped, also);
  }
  if (global_step.defined()) {
    also.emplace_back(global_step.assign_add(1));
  }
  return whole.commit(std::move(also), names.name());
}

}  // namespace reel::optim
