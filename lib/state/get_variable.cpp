// Sharing variables by name.
#include <reel/variable_scope.hpp>

#include <reel/collection.hpp>

#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel {

using namespace detail;

namespace {

bool fits_request(const Variable& existing, const VariableRequest& request) {
  return request.options.dtype.value_or(existing.dtype()) == existing.dtype() &&
         request.shape.compatible_with(existing.shape());
}

Variable reused(Registry::Shared& shared, const VariableRequest& request, Reuse reuse) {
  const Variable& existing = shared.variable;
  if (reuse == Reuse::inherit && !shared.is_abandoned) {
    fail(
        "variable \"{}\" already exists, from {}:{}; to share it, open its scope with {{.reuse = "
        "Reuse::automatic}}",
        request.name, shared.made_at.file_name(), shared.made_at.line());
  }
  if (!fits_request(existing, request)) {
    fail("variable \"{}\" is {}, but {} was asked for", request.name,
         describe(existing.dtype(), existing.shape()),
         describe(request.options.dtype.value_or(existing.dtype()), request.shape));
  }
  shared.is_abandoned = false;
  return existing;
}

// A graph gets the penalty as a tensor. Elsewhere that would go stale, so it is computed at each
// read.
void regularize(const Variable& variable, const Regularizer& regularizer) {
  const InitScope lifted;
  const NameScope names(key_of(variable) + "/Regularizer/");
  const auto penalty = [=] { return identity(regularizer(variable), "loss"); };
  if (listeners.recorder != nullptr && !listeners.recorder->is_live()) {
    return add_to_collection(keys::regularization_losses, penalty());
  }
  add_to_collection(keys::regularization_losses,
                    Variable::computed(penalty, names.name() + "loss"));
}

void withdraw_with_penalty(Registry& registry, const Variable& variable) {
  const std::string scope = key_of(variable) + "/Regularizer";
  const auto is_penalty = [&]<class Item>(const Item* item) {
    return item != nullptr && item->defined() && is_under(item->name(), scope);
  };
  if (const auto losses = registry.collections.find(keys::regularization_losses);
      losses != registry.collections.end()) {
    std::erase_if(losses->second, [&](const std::any& item) {
      return is_penalty(std::any_cast<Variable>(&item)) || is_penalty(std::any_cast<Tensor>(&item));
    });
  }
  withdraw(variable);
}

Variable new_shared_variable(const VariableRequest& request) {
  const GetVariableOptions& options = request.options;
  const DType dtype = options.dtype.value_or(float32);
  VariableRecipe recipe{request.name,      {dtype, request.shape}, options.initializer,
                        options.trainable, options.collections,    true,
                        options.constraint};
  if (!recipe.initializer) {
    recipe.initializer = is_floating(dtype) ? init::glorot_uniform() : init::zeros();
  }
  return make_partitioned(recipe, options.partitioner.value_or(Partitioner()));
}

Variable find_or_make(const VariableRequest& request, Reuse reuse,
                      const std::source_location& caller) {
  check_name(request.name, true);
  Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.shared_variables.find(request.name);
  if (found != registry.shared_variables.end()) {
    const Variable existing = found->second.variable;
    if (!found->second.is_abandoned || reuse == Reuse::yes || fits_request(existing, request)) {
      return reused(found->second, request, reuse);
    }
    withdraw_with_penalty(registry, existing);
  }
  if (reuse == Reuse::yes) {
    fail("there is no variable \"{}\" from get_variable to reuse; Reuse::automatic would make it",
         request.name);
  }
  Variable made = new_shared_variable(request);
  finish_making(made, [&] {
    registry.shared_variables.emplace(request.name,
                                      Registry::Shared{made, caller, registry.shared_made + 1});
    const Regularizer& regularizer = request.options.regularizer;
    if (regularizer && is_floating(made.dtype())) regularize(made, regularizer);
  });
  ++registry.shared_made;
  return made;
}

VariableRequest with_defaults(VariableRequest request, const VariableScopeOptions& scope) {
  GetVariableOptions& options = request.options;
  if (Tensor value = options.initial_value; value.defined()) {
    if (request.shape.has_rank() || options.initializer ||
        options.dtype.value_or(value.dtype()) != value.dtype()) {
      fail("variable \"{}\" has an initial value, so leave out its shape, type and initializer",
           request.name);
    }
    request.shape = value.shape();
    options.dtype = value.dtype();
    options.initializer = [value](const Shape&, DType) { return value; };
  }
  if (!options.dtype) options.dtype = scope.dtype;
  // Layers ask for the type of their input.
  if (is_precision_lowered() && options.dtype == bfloat16 && !options.initial_value.defined()) {
    options.dtype = float32;
  }
  if (!options.initializer) options.initializer = scope.initializer;
  if (!options.regularizer) options.regularizer = scope.regularizer;
  if (!options.partitioner) options.partitioner = scope.partitioner;
  return request;
}

// A value that a getter supplied takes the place of the initializer.
VariableRequest with_supplied_value(VariableRequest request) {
  GetVariableOptions& options = request.options;
  const Tensor value = options.initial_value;
  const DType dtype = options.dtype.value_or(value.dtype());
  if (!value.shape().compatible_with(request.shape) ||
      (dtype != value.dtype() && !(is_floating(dtype) && is_floating(value.dtype())))) {
    fail("variable \"{}\" is {}, but its getter gave it an initial value of {}", request.name,
         describe(dtype, request.shape), describe(value));
  }
  request.shape = value.shape();
  options.dtype = dtype;
  options.initializer = [value](const Shape&, DType wanted) { return cast(value, wanted); };
  return request;
}

}  // namespace

Variable get_variable(std::string_view name, const Shape& shape, const GetVariableOptions& options,
                      std::source_location caller) {
  const std::string& prefix = current_context().variable_scope;
  check_name(name, prefix.empty());
  const VariableScopeOptions scope = current_variable_scope().options;
  const VariableRequest request =
      with_defaults({prefix + std::string(name), shape, options}, scope);
  const Getter plain = [&](const VariableRequest& passed) {
    const Tensor& value = passed.options.initial_value;
    const bool is_supplied =
        value.defined() && Access::body(value) != Access::body(options.initial_value);
    Variable found =
        find_or_make(is_supplied ? with_supplied_value(passed) : passed, scope.reuse, caller);
    VariableListener::tell_all(found);
    return found;
  };
  if (!scope.custom_getter) return plain(request);
  // So that a getter can call get_variable itself.
  Context inside = derived_context();
  inside.defaults.custom_getter = nullptr;
  const Scope unwrapped = open_scope(std::move(inside));
  return scope.custom_getter(plain, request);
}

Tensor regularization_loss(std::string_view scope) {
  Tensor total;
  for (const Tensor& loss : get_collection<Tensor>(keys::regularization_losses, scope)) {
    total = add_present(total, loss);
  }
  return total.defined() ? total : zeros({});
}

Variable create_global_step() {
  const std::lock_guard lock(current_context().registry->mutex);
  if (!get_collection<Variable>(keys::global_step).empty()) {
    fail("there is a global step already; get_or_create_global_step() finds it");
  }
  const std::vector<std::string> collections{keys::global_variables, keys::global_step};
  return find_or_make({"global_step", {}, {.dtype = int64, .collections = collections}},
                      Reuse::inherit, std::source_location::current());
}

Variable get_or_create_global_step() {
  const std::lock_guard lock(current_context().registry->mutex);
  const auto found = get_collection<Variable>(keys::global_step);
  return found.empty() ? create_global_step() : found[0];
}

}  // namespace reel
