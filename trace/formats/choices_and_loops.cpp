#include "trace/formats/choices_and_loops.hpp"

#include "core/list.hpp"
#include "ops/all.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {
namespace {

// Thrown out of a recording whose guesses turned out wrong.
struct Retry : std::exception {};

bool is_list(const Tensor& x) { return x.dtype() == DType::variant; }

// Where a tensor array's list meets a number, that stands for an array with nothing in it.
Tensor as_list(const Tensor& x) { return is_list(x) ? x : List().as_tensor(); }

std::optional<Shape> common_items(const Value& a, const Value& b) {
  if (!a.item_shape || !b.item_shape) return a.item_shape ? a.item_shape : b.item_shape;
  return common_shape(*a.item_shape, *b.item_shape);
}

void require_count(const Values& given, std::size_t wanted) {
  if (given.size() != wanted) {
    fail("a function gives {} results where {} are needed", given.size(), wanted);
  }
}

// What passes through a loop.
class Carriage {
 public:
  explicit Carriage(ImportedLoop& loop) : loop_(loop) {
    loop.unchanged.resize(loop.initial.size());
    loop.declared.resize(loop.initial.size(), Shape::any());
    for (std::size_t i = 0; i < loop.initial.size(); ++i) {
      Value& first = loop.initial[i];
      if (loop.unchanged[i] || first.kind >= Value::Kind::reference) continue;
      if (first.kind == Value::Kind::alias) first = tensor_in(first);
      first.is_distinct = false;
      positions_.push_back(i);
      recipe.initial.push_back(first.tensor);
      recipe.shapes.push_back(first.tensor.shape());
    }
  }

  Values with_tensors(std::span<const Tensor> carried) const {
    Values values = loop_.initial;
    for (std::size_t k = 0; k < positions_.size(); ++k) {
      values[positions_[k]].tensor = carried[k + 1];
    }
    return values;
  }

  // Throws Retry if the next pass could get values that this one was not recorded for.
  std::vector<Tensor> tensors_of(const Values& next) {
    require_count(next, loop_.initial.size());
    std::vector<Tensor> tensors(1);
    bool changed = false;
    for (std::size_t k = 0; k < positions_.size(); ++k) {
      tensors.push_back(tensor_in(next[positions_[k]]));
      changed |= widen(k, tensors.back(), next[positions_[k]]);
    }
    if (changed) throw Retry();
    return tensors;
  }

  // The verdict comes first.
  LoopRecipe recipe{tensor(INT64_MAX), {Tensor()}, {Shape()}, true};

 private:
  bool widen(std::size_t k, Tensor& next, const Value& described) {
    Value& first = loop_.initial[positions_[k]];
    Shape& shape = recipe.shapes[k + 1];
    if (is_list(first.tensor) || is_list(next)) {
      next = as_list(next);
      const std::optional<Shape> before =
          std::exchange(first.item_shape, common_items(first, described));
      const bool was_list = is_list(first.tensor);
      recipe.initial[k + 1] = first.tensor = as_list(first.tensor);
      shape = next.shape();
      // A pass that starts with no items may have read its own first one as if all were like it.
      const bool may_vary = first.item_shape && !first.item_shape->is_known();
      return !was_list || (before ? before != first.item_shape : may_vary);
    }
    if (next.dtype() != first.tensor.dtype()) {
      fail("loop value {} starts as {}, but becomes {}", positions_[k], describe(first.tensor),
           describe(next));
    }
    Shape wider = common_shape(shape, next.shape());
    const Shape& declared = loop_.declared[positions_[k]];
    if (common_shape(declared, shape) == declared && declared.compatible_with(next.shape())) {
      wider = merged(wider, declared);
    }
    return std::exchange(shape, wider) != wider;
  }

  ImportedLoop& loop_;
  std::vector<std::size_t> positions_;
};

void require_same_variable(const Value& a, const Value& b) {
  if (a.is_fixed() != b.is_fixed() ||
      (a.kind == Value::Kind::resource && body(a.variable).slot != body(b.variable).slot)) {
    fail<Unimplemented>("its branches give different variables");
  }
}

// Makes what a branch gave into what the whole choice gives.
void take_result(Value& value, const Tensor& result) {
  if (value.is_fixed()) {
    if (value.tensor.defined()) value.tensor = tensor(false);
    return;
  }
  value.kind = Value::Kind::tensor;
  value.variable = {};
  value.is_distinct = false;
  value.tensor = result;
}

}  // namespace

RecordedChoice record_choice(const Tensor& condition,
                             const std::function<Values(bool side)>& branch, Effects effects) {
  Values first;
  std::vector<bool> lists;  // whether either side gives one
  const auto recipe = [&](bool side) {
    return BlockRecipe{[&, side](Subgraph&, std::span<const Tensor>) {
      if (effects == Effects::on_demand) recording_graph().run_effects_on_demand();
      const Values given = branch(side);
      if (side) first = given;
      require_count(given, first.size());
      lists.resize(given.size());
      BlockResults made;
      bool missed_list = false;
      for (std::size_t i = 0; i < given.size(); ++i) {
        require_same_variable(given[i], first[i]);
        const Tensor result = given[i].is_fixed() ? tensor(false) : tensor_in(given[i]);
        missed_list |= !side && is_list(result) && !lists[i];
        lists[i] = lists[i] || is_list(result);
        first[i].item_shape = common_items(first[i], given[i]);
        made.results.push_back(lists[i] ? as_list(result) : result);
      }
      if (missed_list) throw Retry();
      return made;
    }};
  };
  for (;;) {
    try {
      FlowResults node = record_branches(condition, recipe(true), recipe(false), {"If"});
      for (std::size_t i = 0; i < first.size(); ++i) take_result(first[i], node.results[i]);
      return {std::move(first), std::move(node)};
    } catch (const Retry&) {  // NOLINT(bugprone-empty-catch): the next round knows better
    }
  }
}

Values record_passes(ImportedLoop loop) {
  Carriage carriage(loop);
  const auto verdict = [&](const Values& values) {
    const Tensor holds = loop.condition(values);
    return assumed(holds.dtype() == boolean ? holds : holds != 0, {});
  };
  carriage.recipe.initial[0] = verdict(loop.initial);
  const auto fill = [&](Subgraph&, std::span<const Tensor> carried) {
    if (loop.effects == Effects::on_demand) recording_graph().run_effects_on_demand();
    std::vector<Tensor> next = carriage.tensors_of(loop.body(carriage.with_tensors(carried)));
    next[0] = verdict(carriage.with_tensors(next));
    return BlockResults{next};
  };
  for (;;) {
    try {
      return carriage.with_tensors(
          record_loop(LoopRecipe(carriage.recipe), {fill}, {"While"}).results);
    } catch (const Retry&) {  // NOLINT(bugprone-empty-catch): the next round knows better
    }
  }
}

}  // namespace reel::detail
