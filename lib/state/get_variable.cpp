// Sharing variables by name.
#include <reel/scope.hpp>

#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel {

using namespace detail;

Variable get_variable(std::string_view name, const Shape& shape,
                      const GetVariableOptions& options) {
  const Context& context = current_context();
  const VariableScopeOptions& scope = context.defaults;
  check_name(name, context.variable_scope.empty());
  const std::string full_name = context.variable_scope + std::string(name);
  const std::optional<DType> asked_type = options.dtype ? options.dtype : scope.dtype;

  Registry& registry = *context.registry;
  const std::lock_guard lock(registry.mutex);
  if (const auto found = registry.shared_variables.find(full_name);
      found != registry.shared_variables.end()) {
    const Variable& existing = found->second;
    if (scope.reuse == Reuse::inherit) {
      fail(
          "variable \"{}\" already exists; to share it, open its scope with {{.reuse = "
          "Reuse::automatic}}",
          full_name);
    }
    const DType dtype = asked_type.value_or(existing.dtype());
    if (dtype != existing.dtype() || !shape.compatible_with(existing.shape())) {
      fail("variable \"{}\" is {}, but {} was asked for", full_name, describe(handle_of(existing)),
           describe(dtype, shape));
    }
    return existing;
  }
  if (scope.reuse == Reuse::yes) {
    fail("there is no variable \"{}\" from get_variable to reuse; Reuse::automatic would make it",
         full_name);
  }

  const DType dtype = asked_type.value_or(float32);
  Initializer initializer = options.initializer ? options.initializer : scope.initializer;
  if (!initializer) initializer = is_floating(dtype) ? init::glorot_uniform() : init::zeros();
  return registry.shared_variables
      .emplace(full_name, make_variable({.name = full_name,
                                         .spec = {dtype, shape},
                                         .initializer = std::move(initializer),
                                         .trainable = options.trainable,
                                         .collections = options.collections,
                                         .shared = true}))
      .first->second;
}

}  // namespace reel
