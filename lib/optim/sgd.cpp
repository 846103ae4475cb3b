#include <reel/optim.hpp>

#include <reel/sparse.hpp>

#include "ops/all.hpp"
#include "ops/transaction.hpp"
#include "state/variable.hpp"

namespace reel::optim {

std::vector<Operation> SGD::update(const std::vector<Gradient>& gradients) {
  using namespace detail;
  std::vector<Operation> updates;
  updates.reserve(gradients.size());
  for (const auto& [gradient, variable] : gradients) {
    const Tensor rate = options_.learning_rate(computed_as(gradient.dtype()));
    if (const std::optional<SparseRows> rows = sparse_rows(gradient)) {
      require_shape(rate, {}, "SGD: the learning rate");
      const Tensor steps = cast(cast(rows->values, rate.dtype()) * -rate, gradient.dtype());
      updates.emplace_back(variable.scatter(rows->indices, steps, Combine::add));
    } else {
      updates.push_back(apply_update(apply_descent_op, {handle_of(variable), gradient, rate}));
    }
  }
  return updates;
}

}  // namespace reel::optim
