// The state of optimizers.
#include <algorithm>
#include <set>

#include <reel/optimizer.hpp>
#include <reel/sparse.hpp>

#include "base/room.hpp"
#include "ops/all.hpp"
#include "optim/state_home.hpp"

namespace reel::optim {

using namespace detail;

namespace {

int next_number(const std::string& kind) {
  Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  return registry.optimizers[kind]++;
}

}  // namespace

Optimizer::Optimizer(std::string name) : name_(std::move(name)), number_(next_number(name_)) {}

Variable Optimizer::make_state(VariableRecipe recipe, OptimizerState about,
                               const std::function<void(const Variable&)>& track_it) {
  about.optimizer = name_;
  about.number = number_;
  recipe.trainable = false;
  recipe.of_optimizer = std::make_shared<OptimizerState>(std::move(about));
  make_room(state_);
  const Variable made = make_variable(recipe);
  finish_making(made, [&] { track_it(made); });
  return state_.emplace_back(made);
}

const Variable& Optimizer::make_slot(const Variable& variable, std::string_view name,
                                     double initial) {
  return add_slot(variable, name, initial, "");
}

const Variable& Optimizer::add_slot(const Variable& variable, std::string_view name, double initial,
                                    std::string_view suffix) {
  const std::pair key(body(handle_of(variable)).id, std::string(name));
  {
    const std::lock_guard lock(mutex_of(*this));
    if (const auto found = slots_.find(key); found != slots_.end()) return found->second.second;
  }
  const MakingState making(*this, variable);
  if (const auto found = slots_.find(key); found != slots_.end()) return found->second.second;
  const Context& context = current_context();
  std::string full_name =
      fmt::format("{}{}/{}{}", context.variable_scope, key_of(variable), name_, suffix);
  const auto earlier =
      std::distance(slots_.lower_bound({key.first, ""}), slots_.lower_bound({key.first + 1, ""}));
  // Stores and graphs number repeated names themselves.
  if (earlier > 0 && suffix.empty() && context.registry->owner == Registry::Owner::thread) {
    full_name += fmt::format("_{}", earlier);
  }
  if (!variable.shape().is_known()) {
    fail("{}: variable \"{}\" needs a fixed shape", name_, key_of(variable));
  }
  const Spec spec{computed_as(variable.dtype()), variable.shape()};
  const auto start = [=](const Tensor& /*weights*/) {
    return full(spec.shape, initial, spec.dtype);
  };
  decltype(slots_) added{{key, {variable, {}}}};
  added.begin()->second.second = make_state(
      {.name = full_name,
       .spec = spec,
       .initializer = init::constant(initial),
       .beside = variable,
       .if_unsaved = suffix.empty() ? nullptr : std::function<Tensor()>([=] { return start({}); })},
      {.role = fmt::format("{}:{}", key_of(variable), name),
       .weight = &state_of(variable),
       .start = start},
      [&](const Variable& made) { track_slot(variable, name, made); });
  slots_.merge(added);
  return slots_.at(key).second;
}

Variable Optimizer::add_state(std::string_view name, const Tensor& initial_value) {
  const MakingState making(*this, {});
  make_room(shared_state_);
  return shared_state_.emplace_back(
      make_state({.name = scoped_name(name),
                  .spec = {initial_value.dtype(), initial_value.shape()},
                  .initializer = init::constant(initial_value)},
                 {.role = std::string(name),
                  .start = [initial_value](const Tensor& /*weights*/) { return initial_value; }},
                 [&](const Variable& made) { track(name, made); }));
}

Variable Optimizer::make_row_list(const Variable& variable, const std::function<Tensor()>& first) {
  const Context& context = current_context();
  const std::int64_t rows = variable.shape()[0];
  make_room(shared_state_);
  return shared_state_.emplace_back(make_state(
      {.name = fmt::format("{}{}/{}_rows", context.variable_scope, key_of(variable), name_),
       .spec = {int64, {unknown}},
       .initializer = [&](const Shape&, DType) { return first(); },
       // A checkpoint that has the sum but no list may have added to any row.
       .if_unsaved = [rows] { return arange(rows); }},
      {.role = key_of(variable) + ":rows",
       .weight = &state_of(variable),
       .start = [](const Tensor& /*weights*/) { return zeros({0}, int64); }},
      [&](const Variable& made) { track_slot(variable, "rows", made); }));
}

// It is made at its first use, since only some optimizers have one.
const Variable& Optimizer::rounding_of(const Variable& variable) const {
  // Only `update`, which is not const, leads here.
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  return const_cast<Optimizer&>(*this).add_slot(variable, "rounding", 0, "_rounding");
}

Tensor Optimizer::wide_weight(const Variable& variable, const Tensor& rows) const {
  const auto read = [&](const Variable& each) {
    return rows.defined() ? gather(each, rows) : each.read();
  };
  Tensor stored = read(variable);
  if (!is_half_type(stored.dtype()) || !variable.shape().is_known()) {
    return cast(stored, computed_as(stored.dtype()));
  }
  // What was left of a value that has since been replaced may no longer round to it.
  const Tensor wide = cast(stored, float32);
  const Tensor exact = wide + read(rounding_of(variable));
  return where(cast(exact, stored.dtype()) == stored, exact, wide);
}

void Optimizer::set_weight(const Variable& variable, const Tensor& value,
                           std::vector<Operation>& updates, const Tensor& rows) const {
  const auto write = [&](const Variable& each, const Tensor& part) {
    updates.emplace_back(rows.defined() ? each.scatter(rows, part) : each.assign(part));
  };
  const Tensor rounded = cast(value, variable.dtype());
  if (is_half_type(rounded.dtype()) && variable.shape().is_known()) {
    const Tensor left = cast(value, float32) - cast(rounded, float32);
    write(rounding_of(variable), where(isfinite(left), left, 0));
  }
  write(variable, rounded);
}

// The claim on a weight guards its slots too. A recording lists them, so that no read is moved.
void Optimizer::list_state(const std::vector<Variable>& stepped,
                           std::vector<Tensor>& handles) const {
  const std::lock_guard lock(mutex_of(*this));
  for (const Variable& state : shared_state_) handles.push_back(handle_of(state));
  if (inner_) {
    // It may step other variables than those of this call.
    for (const auto& [key, pair] : slots_) {
      handles.insert(handles.end(), {handle_of(pair.first), handle_of(pair.second)});
    }
    return inner_->list_state(stepped, handles);
  }
  if (listeners.recorder == nullptr) return;
  for (const Variable& weight : stepped) {
    const std::uint64_t id = body(handle_of(weight)).id;
    for (auto at = slots_.lower_bound({id, ""}); at != slots_.end() && at->first.first == id;
         ++at) {
      handles.push_back(handle_of(at->second.second));
    }
  }
}

void Optimizer::wrap(std::shared_ptr<Optimizer> inner) {
  inner_ = std::move(inner);
  track("base_optimizer", *inner_);
}

std::vector<Variable> Optimizer::variables() const {
  std::vector<Variable> all = inner_ ? inner_->variables() : std::vector<Variable>();
  const std::lock_guard lock(mutex_of(*this));
  all.insert(all.end(), state_.begin(), state_.end());
  return all;
}

Variable Optimizer::slot(const Variable& variable, std::string_view name) const {
  const std::lock_guard lock(mutex_of(*this));
  const auto found = slots_.find({body(handle_of(variable)).id, std::string(name)});
  if (found != slots_.end()) {
    return found->second.second;
  }
  return inner_ ? inner_->slot(variable, name) : Variable();
}

std::vector<std::string> Optimizer::slot_names() const {
  std::set<std::string> names;
  for (const Optimizer* each = this; each != nullptr; each = each->inner_.get()) {
    const std::lock_guard lock(mutex_of(*each));
    for (const auto& [key, pair] : each->slots_) {
      names.insert(key.second);
    }
  }
  return {names.begin(), names.end()};
}

Operation Optimizer::reset() const {
  std::vector<Operation> resets;
  for (const Variable& variable : variables()) {
    resets.emplace_back(variable.assign(state_of(variable).of_optimizer->start({})));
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
    const Tensor indices = rows ? rows->indices : Tensor();
    state[0] = wide_weight(variable, indices);
    for (std::size_t i = 1; i < changed.size(); ++i) {
      state[i] = rows ? gather(changed[i], indices) : changed[i].read();
    }
    formula(state, cast(rows ? rows->values : gradient, wide));
    set_weight(variable, state.at(0), updates, indices);
    for (std::size_t i = 1; i < changed.size(); ++i) {
      const Tensor value = cast(state.at(i), wide);
      updates.emplace_back(rows ? changed[i].scatter(indices, value) : changed[i].assign(value));
    }
  }
  return updates;
}

}  // namespace reel::optim
