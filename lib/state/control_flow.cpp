// Branches and loops: run as C++, or recorded as nodes.
#include <reel/control_flow.hpp>

#include <algorithm>

#include "autodiff/flow_nodes.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/precision.hpp"
#include "state/array_rules.hpp"
#include "state/context.hpp"
#include "state/repeats.hpp"
#include "state/stored_results.hpp"

namespace reel::detail {
namespace {

using Values = std::vector<Tensor>;

// With no graph open, a value that is not known sends the node to its own.
NodeRef first_unknown(const Values& values) {
  const auto lacking = std::ranges::find(values, false, &Tensor::has_value);
  return lacking == values.end() ? NodeRef() : body(*lacking).node;
}

Tensor checked_condition(std::string_view function, const Tensor& condition) {
  if (condition.dtype() != boolean || !condition.shape().compatible_with({})) {
    fail("{}: the condition must be a bool scalar, got {}", function, describe(condition));
  }
  return condition;
}

void require_same_structure(std::string_view what, const Flat& a, const Flat& b) {
  if (a.outline == b.outline && a.tensors.size() == b.tensors.size()) return;
  fail("{} must have one structure, but their lengths and keys are {} and {}", what, a.outline,
       b.outline);
}

std::vector<Operation> outside_updates(const Subgraph& branch) {
  std::vector<Operation> updates = branch.outer_dependencies;
  for (const Subgraph::Capture& capture : branch.captures) {
    if (capture.is_update) updates.emplace_back(capture.outer);
  }
  return updates;
}

// Only in a Graph might an update that was made before not run.
void warn_of_outside_updates(const Flow& flow) {
  const Context& context = current_context();
  if (!context.registry->is_graph() || context.graph->is_live()) return;
  for (const std::size_t k : {0, 1}) {
    const std::vector<Operation> others = outside_updates(*flow.blocks[1 - k].graph);
    for (const Operation& update : outside_updates(*flow.blocks[k].graph)) {
      if (std::ranges::count(others, update.name(), &Operation::name) != 0) continue;
      warn(
          fmt::format("cond: only one branch uses \"{}\", but it was made outside, so it runs "
                      "either way; make it inside the branch",
                      update.name()));
    }
  }
}

// A branch is known by its side and by its function's type, which differs for each lambda.
Flat run_branch(const std::function<Flat()>& branch, std::size_t side) {
  Context context = derived_context();
  context.branch = branch.target_type().hash_code() * 4 + side;
  const Scope scope = open_scope(std::move(context));
  return branch();
}

// A result for the branch that is never taken, which adds nothing to what is unknown of `like`.
Tensor stand_in_for(const Tensor& like) {
  if (like.dtype() == DType::variant) return List().as_tensor();
  return filled(maximum(Sizes(like.rank() == unknown ? Shape() : like.shape()).tensor(), 0), 0,
                like.dtype());
}

// So that a tape in the body can tell a carried value from the tensor that it started as.
Values with_new_identities(Values values) {
  for (Tensor& value : values) value = is_floating(value.dtype()) ? identity(value) : value;
  return values;
}

// The types, shapes and structure that a loop's state keeps.
class Invariant {
 public:
  Invariant(const Flat& initial, std::vector<Shape> declared)
      : initial_(initial), shapes_(std::move(declared)) {
    if (!shapes_.empty() && shapes_.size() != initial.tensors.size()) {
      fail("while_loop: {} shapes were given for {} loop values", shapes_.size(),
           initial.tensors.size());
    }
    const bool given = !shapes_.empty();
    shapes_.resize(initial.tensors.size());
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      if (!given || initial.tensors[i].dtype() == DType::variant) {
        shapes_[i] = initial.tensors[i].shape();
      }
    }
    kept_by(initial);
  }

  const std::vector<Shape>& shapes() const { return shapes_; }

  Values kept_by(Flat next) const {
    require_same_structure("a loop's states", initial_, next);
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      next.tensors[i] = conformed(next.tensors[i], initial_.tensors[i].dtype());
      require_carried(next.tensors[i], {initial_.tensors[i].dtype(), shapes_[i]}, i);
    }
    for (std::size_t i = 0; i < next.arrays.size(); ++i) {
      ArrayRules::require_kept(initial_.arrays[i], next.arrays[i]);
    }
    return std::move(next.tensors);
  }

 private:
  const Flat& initial_;
  std::vector<Shape> shapes_;
};

// The first extent, which all of `rows` must share.
Tensor count_rows(std::string_view function, const Values& rows) {
  return composed(function, [&] {
    if (rows.empty()) fail("needs at least one tensor of rows");
    Tensor count = extents_of(rows[0], 0, 1);
    for (const Tensor& x : rows) {
      if (x.rank() == 0 || x.dtype() == DType::variant) fail("{} has no rows", describe(x));
    }
    for (const Tensor& x : std::span(rows).subspan(1)) {
      count = checked(
          count, extents_of(x, 0, 1) == count,
          fmt::format("{} and {} differ in their number of rows", describe(rows[0]), describe(x)));
    }
    return count(0);
  });
}

Spec row_spec(const Tensor& x) { return {x.dtype(), without_first(x.shape())}; }

std::pair<Values, Values> record_sweep(const Sweep& step, const Values& rows, const Values& initial,
                                       const Invariant& invariant, const Tensor& count,
                                       bool reverse) {
  Values lists;
  for (const Tensor& x : rows) lists.push_back(list_of_rows(x));
  Values items;
  const auto fill = [&](Subgraph& graph, std::span<const Tensor> carried) {
    Values row;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      row.push_back(graph.element_of(lists[i], row_spec(rows[i])));
    }
    const StoredResults stored;
    auto [next, outputs] = step({carried.begin(), carried.end()}, row);
    stored.check();
    items = outputs.tensors;
    return BlockResults{invariant.kept_by(std::move(next)), items};
  };
  const FlowResults node =
      record_loop({count, initial, invariant.shapes(), false, reverse}, {fill}, {"scan"});
  Values stacked;
  for (std::size_t i = 0; i < items.size(); ++i) {
    stacked.push_back(stack_list(
        node.lists[0][i],
        {items[i].dtype(), with_first(lasting_shape(rows[0])[0], lasting_shape(items[i]))}));
  }
  return {node.results, stacked};
}

// With no row to run it on, the function is recorded to learn what it would give.
Values stacks_of_nothing(const Sweep& step, const Values& rows, const Values& initial,
                         const Invariant& invariant) {
  const Unobserved unobserved;
  const std::shared_ptr<Recorder> scratch = make_recorder();
  Values stacks;
  {
    const RecordingTo recording(scratch.get());
    stacks = record_sweep(step, rows, initial, invariant, tensor(0, int64), false).second;
  }
  for (Tensor& each : stacks) each = stack_list(List().as_tensor(), {each.dtype(), each.shape()});
  return stacks;
}

}  // namespace

Tensor exclusive_among(const Tensor& condition, const std::vector<Tensor>& all) {
  return composed("cases", [&] {
    return checked(condition, sum(cast(stack(all), int64)) <= 1,
                   "more than one condition holds, but they were said to be exclusive");
  });
}

Chosen choose(const Tensor& condition, const std::function<Flat()>& if_true,
              const std::function<Flat()>& if_false) {
  const auto run_true = [&] { return run_branch(if_true, 1); };
  const auto run_false = [&] { return run_branch(if_false, 2); };
  const JoinedGraph joined(first_unknown({checked_condition("cond", condition)}));
  if (listeners.recorder == nullptr) return {condition.item<bool>() ? run_true() : run_false(), {}};
  // A branch that host data rules out is not recorded, as it is not run in eager code.
  const bool is_known = !listeners.recorder->made(condition);
  Flat values;
  const auto first_branch = [&](Subgraph&, std::span<const Tensor>) {
    values = is_known && !condition.item<bool>() ? run_false() : run_true();
    return BlockResults{values.tensors};
  };
  const auto second_branch = [&](Subgraph&, std::span<const Tensor>) {
    Flat second = is_known ? values : run_false();
    if (is_known) std::ranges::transform(values.tensors, second.tensors.begin(), stand_in_for);
    require_same_structure("cond: the results of the branches", values, second);
    for (std::size_t i = 0; i < second.tensors.size(); ++i) {
      second.tensors[i] = conformed(second.tensors[i], values.tensors[i].dtype());
    }
    std::ranges::transform(values.arrays, second.arrays, values.arrays.begin(), ArrayRules::either);
    return BlockResults{second.tensors};
  };
  const FlowResults node = record_branches(is_known ? tensor(true) : condition, {first_branch},
                                           {second_branch}, {"cond"});
  if (!is_known) warn_of_outside_updates(*node.flow);
  values.tensors = node.results;
  return {values, node.taken};
}

std::vector<Tensor> repeat_while(const std::function<Tensor(const std::vector<Tensor>&)>& condition,
                                 const Step& body, const Flat& initial,
                                 const WhileOptions& options) {
  const Invariant invariant(initial, options.shapes);
  const std::int64_t limit = options.max_iterations.value_or(INT64_MAX);
  if (limit < 0) fail("while_loop: max_iterations cannot be {}", limit);
  FirstRuns tests;
  const auto with_verdict = [&](Values state) {
    const Scope scope = tests.scope_of_run();
    state.insert(state.begin(), checked_condition("while_loop", condition(state)));
    return state;
  };
  const auto pass = [&](std::span<const Tensor> carried) {
    return with_verdict(invariant.kept_by(body({carried.begin() + 1, carried.end()})));
  };

  Values carried = with_verdict(initial.tensors);
  const JoinedGraph joined(first_unknown(carried));
  if (listeners.recorder == nullptr) {
    FirstRuns runs;
    for (std::int64_t done = 0; done < limit && carried[0].item<bool>(); ++done) {
      const Scope scope = runs.scope_of_run();
      carried = pass(with_new_identities(carried));
    }
  } else {
    std::vector<Shape> shapes = invariant.shapes();
    shapes.insert(shapes.begin(), Shape());
    // In a graph, the loop and what its body makes share a name, as in TensorFlow.
    const bool is_graph = current_context().registry->is_graph();
    const std::string name = is_graph ? NameScope("while").name() : "while";
    const auto fill = [&](Subgraph&, std::span<const Tensor> given) {
      std::optional<NameScope> names;
      if (is_graph) names.emplace(name);
      const StoredResults stored;
      BlockResults next{pass(given)};
      stored.check();
      return next;
    };
    carried = record_loop({tensor(limit), carried, shapes, true}, {fill}, {name}).results;
  }
  return {carried.begin() + 1, carried.end()};
}

std::pair<Values, Values> sweep_rows(std::string_view function, const Sweep& step, const Flat& rows,
                                     const Flat& initial, bool reverse) {
  const JoinedGraph joined_by_rows(first_unknown(rows.tensors));
  const JoinedGraph joined_by_state(first_unknown(initial.tensors));
  const Invariant invariant(initial, {});
  const Tensor count = count_rows(function, rows.tensors);
  if (listeners.recorder != nullptr) {
    return record_sweep(step, rows.tensors, initial.tensors, invariant, count, reverse);
  }

  const auto passes = count.item<std::int64_t>();
  if (passes == 0) {
    return {initial.tensors, stacks_of_nothing(step, rows.tensors, initial.tensors, invariant)};
  }
  // Through lists, the gradient of each row does not cost by all of them.
  Values lists;
  for (const Tensor& x : rows.tensors) lists.push_back(list_of_rows(x));
  Values state = initial.tensors;
  Flat first;
  std::vector<Values> columns;
  FirstRuns runs;
  for (std::int64_t done = 0; done < passes; ++done) {
    const std::int64_t position = reverse ? passes - 1 - done : done;
    Values row;
    for (std::size_t i = 0; i < lists.size(); ++i) {
      row.push_back(list_item(lists[i], tensor(position), row_spec(rows.tensors[i])));
    }
    const Scope scope = runs.scope_of_run();
    auto [next, outputs] = step(with_new_identities(state), row);
    state = invariant.kept_by(std::move(next));
    if (done == 0) columns.assign((first = outputs).tensors.size(), Values(passes));
    require_same_structure("the results for all rows", first, outputs);
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i][position] = outputs.tensors[i];
  }
  Values stacked;
  for (const Values& column : columns) {
    stacked.push_back(composed(function, [&] { return stack(column); }));
  }
  return {state, stacked};
}

std::pair<Values, Values> peel_row(std::string_view function, const Flat& rows, bool last) {
  return composed(function, [&] {
    std::pair<Values, Values> parts;
    for (const Tensor& given : rows.tensors) {
      const Tensor x =
          checked(given, extents_of(given, 0, 1) > 0, "with no initial state, there must be a row");
      parts.first.push_back(x(last ? -1 : 0));
      parts.second.push_back(x(last ? Slice{.stop = -1} : Slice{1}));
    }
    return parts;
  });
}

Values put_row_back(const Values& row, const Flat& others, bool last) {
  Values whole;
  for (std::size_t i = 0; i < row.size(); ++i) {
    // If there are no others, a graph may not have known their shape.
    const Tensor rest =
        reshape(others.tensors[i], joined({extents_of(others.tensors[i], 0, 1), shape_of(row[i])}));
    whole.push_back(last ? concat({rest, row[i](newaxis)}) : concat({row[i](newaxis), rest}));
  }
  return whole;
}

}  // namespace reel::detail
