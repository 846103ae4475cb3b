// Gradient accumulation.
#include <algorithm>

#include <reel/control_flow.hpp>
#include <reel/counting.hpp>
#include <reel/distributed.hpp>
#include <reel/optim.hpp>
#include <reel/sparse.hpp>
#include <reel/store.hpp>

#include "base/room.hpp"
#include "base/settings.hpp"
#include "data/host_op.hpp"
#include "distributed/first_rank.hpp"
#include "ops/all.hpp"
#include "ops/sparse.hpp"
#include "optim/state_home.hpp"

namespace reel::optim {

using namespace detail;

namespace {

Tensor nonzero_rows(const Tensor& sum) {
  return flatnonzero(any(reshape(sum != 0, {sum.shape()[0], sum.size() / sum.shape()[0]}), 1));
}

}  // namespace

Accumulated::Accumulated(std::shared_ptr<Optimizer> inner, std::int64_t count)
    : Optimizer("Accumulated"), count_(count) {
  require_above_zero("Accumulated: the count", static_cast<double>(count));
  wrap(std::move(inner));
}

void Accumulated::build(const std::vector<Variable>& variables) {
  const MakingState making(*this, variables.empty() ? Variable() : variables[0]);
  inner().build(variables);
  if (!held_.defined()) {
    held_ = add_state("accumulated_steps", tensor(0, int64));
  }
  for (const Variable& variable : variables) {
    if (!variable.trainable() || places_.contains(&state_of(variable))) {
      continue;
    }
    // The step that was recorded would end a round without this one.
    if (was_recorded_) {
      fail<FailedPrecondition>(
          "Accumulated: \"{}\" is new since a step was recorded; build() with all the variables "
          "first",
          variable.name());
    }
    make_room(sums_);
    Sum sum{variable, make_slot(variable, "sum")};
    places_.emplace(&state_of(variable), sums_.size());
    sums_.push_back(std::move(sum));
  }
}

// A sum lists its rows if its first gradient is sparse, and no recorded step has it as dense.
std::vector<Accumulated::Sum> Accumulated::sums_for(const std::vector<Gradient>& gradients) {
  const MakingState making(*this, gradients[0].variable);
  for (const auto& [gradient, variable] : gradients) {
    Sum& sum = sums_[places_.at(&state_of(variable))];
    if (!sum.is_used && !was_recorded_ && variable.shape().size() > 0 && sparse_rows(gradient)) {
      sum.rows = make_row_list(variable, [&] { return nonzero_rows(sum.total); });
      state_of(sum.total).row_list = sum.rows;
    }
    sum.is_used = true;
  }
  was_recorded_ |= !executing_eagerly();
  std::vector<Sum> sums = sums_;
  for (const auto& [gradient, variable] : gradients) {
    sums[places_.at(&state_of(variable))].gradient = gradient;
  }
  return sums;
}

void Accumulated::add_to(const Sum& sum, std::vector<Operation>& updates) const {
  const auto share_of = [&](const Tensor& x) { return cast(x, sum.total.dtype()) / count_; };
  const std::optional<SparseRows> rows = sparse_rows(sum.gradient);
  updates.push_back(
      rows ? sum.total.scatter(rows->indices, share_of(rows->values), Combine::add)
           : apply_update(assign_add_op, {handle_of(sum.total), share_of(sum.gradient)}));
  if (sum.rows.defined()) {
    updates.emplace_back(
        sum.rows.assign(concat({sum.rows, rows ? rows->indices : arange(sum.total.shape()[0])})));
  }
}

// A variable that had no gradient in the whole round is not stepped, as in one larger batch.
// Among ranks it is, since another may have had one.
void Accumulated::end_round(const std::vector<Sum>& sums) {
  std::vector<Gradient> means;
  std::vector<std::tuple<Tensor, Variable, Tensor>> unless_seen;  // with the value to go back to
  for (const auto& [weight, total, rows, is_used, gradient] : sums) {
    const Tensor indices = rows.defined() ? unique(rows).values : Tensor();
    const Tensor values = rows.defined() ? gather(total, indices) : total.read();
    const Tensor seen = gradient.defined() || joins_ranks() ? Tensor() : any(values != 0);
    if (seen.defined() && executing_eagerly() && !seen.item<bool>()) continue;
    if (seen.defined() && !executing_eagerly()) {
      unless_seen.emplace_back(seen, weight, weight);
      for (const std::string& name : inner().slot_names()) {
        const Variable state = inner().slot(weight, name);
        if (state.defined()) unless_seen.emplace_back(seen, state, state);
      }
    }
    const Tensor mean = cast(values, weight.dtype());
    means.push_back({rows.defined() ? sparse_like(weight, {indices, mean}) : mean, weight});
    if (rows.defined()) {
      total.scatter(indices, filled_like(values, 0));
      rows.assign(zeros({0}, int64));
    } else {
      total.assign(zeros_like(values));
    }
  }
  inner().apply_gradients(means);
  for (const auto& [seen, state, before] : unless_seen) state.assign(where(seen, state, before));
  held_.assign(0);
}

// It is an op, since only a run knows which session's variables it has.
Operation Accumulated::offer_to_first_rank(const std::vector<Sum>& sums) const {
  data::Element handles{handle_of(held_)};
  std::vector<bool> has_rows;
  for (const Sum& sum : sums) {
    handles.push_back(handle_of(sum.total));
    has_rows.push_back(sum.rows.defined());
    if (has_rows.back()) handles.push_back(handle_of(sum.rows));
  }
  const auto note = [has_rows](Slot& /*held*/, const data::Element& live) {
    std::vector<OwnSum> own;
    own.reserve(has_rows.size());
    auto next = live.begin() + 1;
    for (const bool is_sparse : has_rows) own.push_back({*next++, is_sparse ? *next++ : Tensor()});
    note_own_sums(body(live[0]).slot, std::move(own));
    return data::Element{tensor(true)};
  };
  return apply_on_host("Accumulated", held_, handles, {{boolean, {}}}, note)[0];
}

std::vector<Operation> Accumulated::update(const std::vector<Gradient>& gradients) {
  const std::vector<Sum> sums = sums_for(gradients);
  std::vector<Operation> updates;
  if (joins_ranks() && distributed::size() > 1) updates.push_back(offer_to_first_rank(sums));
  for (const Sum& sum : sums) {
    if (sum.gradient.defined()) add_to(sum, updates);
  }
  const ControlDependencies after(updates);
  updates.push_back(cond(held_.assign_add(1) >= count_, [&] { end_round(sums); }, [] {}));
  return updates;
}

}  // namespace reel::optim
