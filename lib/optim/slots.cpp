// The state of optimizers.
#include <algorithm>
#include <set>

#include <reel/optimizer.hpp>
#include <reel/sparse.hpp>

#include "core/room.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel::optim {

using namespace detail;

const Variable& Optimizer::make_slot(const Variable& variable, std::string_view name,
                                     double initial) {
  const std::pair key(body(handle_of(variable)).id, std::string(name));
  if (const auto found = slots_.find(key); found != slots_.end()) {
    return found->second;
  }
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
  const Variable made = make_variable({.name = full_name,
                                       .spec = {variable.dtype(), variable.shape()},
                                       .initializer = init::constant(initial),
                                       .trainable = false,
                                       .beside = variable});
  finish_making(made, [&] {
    const Tensor start = tensor(initial, made.dtype());
    decltype(slots_) added{{key, made}};
    make_room(state_and_starts_);
    track_slot(variable, name, made);  // the last that can fail
    state_and_starts_.emplace_back(made, start);
    slots_.merge(added);
  });
  return slots_.at(key);
}

Variable Optimizer::add_state(std::string_view name, const Tensor& initial_value) {
  Variable made = make_variable({.name = scoped_name(name),
                                 .spec = {initial_value.dtype(), initial_value.shape()},
                                 .initializer = init::constant(initial_value),
                                 .trainable = false});
  finish_making(made, [&] {
    make_room(state_and_starts_);
    track(name, made);
  });
  state_and_starts_.emplace_back(made, initial_value);
  return made;
}

void Optimizer::wrap(std::shared_ptr<Optimizer> inner) {
  inner_ = std::move(inner);
  track("base_optimizer", *inner_);
}

std::vector<Variable> Optimizer::variables() const {
  std::vector<Variable> all = inner_ ? inner_->variables() : std::vector<Variable>();
  for (const auto& [variable, start] : state_and_starts_) {
    all.push_back(variable);
  }
  return all;
}

Variable Optimizer::slot(const Variable& variable, std::string_view name) const {
  const auto found = slots_.find({body(handle_of(variable)).id, std::string(name)});
  if (found != slots_.end()) {
    return found->second;
  }
  return inner_ ? inner_->slot(variable, name) : Variable();
}

std::vector<std::string> Optimizer::slot_names() const {
  std::set<std::string> names;
  for (const Optimizer* each = this; each != nullptr; each = each->inner_.get()) {
    for (const auto& [key, variable] : each->slots_) {
      names.insert(key.second);
    }
  }
  return {names.begin(), names.end()};
}

Operation Optimizer::reset() const {
  std::vector<Operation> resets;
  if (inner_) {
    resets.push_back(inner_->reset());
  }
  for (const auto& [variable, start] : state_and_starts_) {
    resets.emplace_back(variable.assign(broadcast_to(start, variable.shape())));
  }
  return group(resets, name_ + "_reset");
}

std::vector<Operation> Optimizer::update_by(const std::vector<Gradient>& gradients,
                                            const std::vector<std::string>& slots,
                                            const Formula& formula) const {
  std::vector<Operation> updates;
  for (const auto& [gradient, variable] : gradients) {
    std::vector changed{variable};
    for (std::string_view name : slots) {
      changed.push_back(slot(variable, name));
    }
    std::optional<SparseRows> rows = sparse_rows(gradient);
    if (rows) {
      rows = merge_repeats(*rows);
    }

    const DType wide = computed_as(variable.dtype());
    std::vector<Tensor> state(changed.size());
    std::ranges::transform(changed, state.begin(), [&](const Variable& each) {
      return cast(rows ? gather(each, rows->indices) : each.read(), wide);
    });
    formula(state, cast(rows ? rows->values : gradient, wide));
    for (std::size_t i = 0; i < changed.size(); ++i) {
      const Tensor value = cast(state.at(i), variable.dtype());
      updates.emplace_back(rows ? changed[i].scatter(rows->indices, value)
                                : changed[i].assign(value));
    }
  }
  return updates;
}

}  // namespace reel::optim
