#include <reel/optim.hpp>

#include <algorithm>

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
    if (is_half_type(gradient.dtype())) {
      require_shape(rate, {}, "SGD: the learning rate");
      const auto descend = [&](std::vector<Tensor>& state, const Tensor& g) {
        state[0] -= rate * g;
      };
      std::ranges::move(update_by({{gradient, variable}}, {}, descend),
                        std::back_inserter(updates));
    } else if (const std::optional<SparseRows> rows = sparse_rows(gradient)) {
      require_shape(rate, {}, "SGD: the learning rate");
      updates.emplace_back(variable.scatter(rows->indices, rows->values * -rate, Combine::add));
    } else {
      updates.push_back(apply_update(apply_descent_op, {handle_of(variable), gradient, rate}));
    }
  }
  return updates;
}

}  // namespace reel::optim
