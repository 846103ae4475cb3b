#include <reel/data_parallel.hpp>

#include <reel/sparse.hpp>

#include "ops/all.hpp"
#include "ops/sparse.hpp"
#include "state/variable.hpp"

namespace reel::distributed {

using namespace detail;

std::vector<optim::Gradient> average_towers(
    const std::vector<std::vector<optim::Gradient>>& towers) {
  if (towers.empty()) {
    fail("average_towers: needs at least one tower");
  }
  for (const auto& tower : towers) {
    if (tower.size() != towers[0].size()) {
      fail("average_towers: one tower lists {} variables, and another {}", towers[0].size(),
           tower.size());
    }
  }
  std::vector<optim::Gradient> means;
  for (std::size_t i = 0; i < towers[0].size(); ++i) {
    const Variable& variable = towers[0][i].variable;
    const DType wide = computed_as(variable.dtype());
    const auto share_of = [&](const Tensor& x) { return cast(x, wide) / std::ssize(towers); };
    Tensor dense;
    std::vector<Tensor> sparse;
    for (const auto& tower : towers) {
      const Tensor& gradient = tower[i].gradient;
      if (!gradient.defined()) {
        continue;
      }
      if (gradient.dtype() != variable.dtype() ||
          !gradient.shape().compatible_with(variable.shape())) {
        fail("average_towers: \"{}\" is {}, but a tower has a gradient of {} in its place",
             key_of(variable), describe(variable.dtype(), variable.shape()), describe(gradient));
      }
      if (const std::optional<SparseRows> rows = sparse_rows(gradient)) {
        sparse.push_back(
            sparse_like(gradient, {rows->indices, cast(share_of(rows->values), variable.dtype())}));
      } else {
        dense = add_present(std::move(dense), share_of(gradient));
      }
    }
    dense = dense.defined() ? cast(dense, variable.dtype()) : dense;
    means.push_back({sparse.empty() ? dense : add_sparse(dense, sparse), variable});
  }
  return means;
}

}  // namespace reel::distributed
