#include <reel/optim.hpp>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"

namespace reel::optim {

std::vector<Operation> SGD::update(const std::vector<Gradient>& gradients) {
  using namespace detail;
  std::vector<Operation> updates;
  updates.reserve(gradients.size());
  for (const auto& [gradient, variable] : gradients) {
    updates.emplace_back(apply(
        apply_descent_op,
        {handle_of(variable), gradient, options_.learning_rate(computed_as(gradient.dtype()))}));
  }
  return updates;
}

}  // namespace reel::optim
