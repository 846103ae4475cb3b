#include <reel/value_scope.hpp>

#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel {
namespace detail {
namespace {

Context with_stand_ins(const std::vector<Variable>& variables, const std::vector<Tensor>& values) {
  if (variables.size() != values.size()) {
    fail("ValueScope: there are {} variables and {} values", variables.size(), values.size());
  }
  Context context = derived_context();
  StandIns stand_ins = context.stand_ins ? *context.stand_ins : StandIns();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Variable& variable = variables[i];
    if (values[i].dtype() != variable.dtype() ||
        !values[i].shape().compatible_with(variable.shape())) {
      fail("ValueScope: \"{}\" is {}, and its value is {}", key_of(variable),
           describe(variable.dtype(), variable.shape()), describe(values[i]));
    }
    stand_ins[body(Access::handle(variable)).id] = values[i];
  }
  context.stand_ins = std::make_shared<const StandIns>(std::move(stand_ins));
  return context;
}

}  // namespace
}  // namespace detail

ValueScope::ValueScope(const std::vector<Variable>& variables, const std::vector<Tensor>& values)
    : Scope(detail::with_stand_ins(variables, values)) {}

}  // namespace reel
