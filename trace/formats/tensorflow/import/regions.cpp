// The branches, loops and stacks of TensorFlow 1.
#include "core/list.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "trace/formats/tensorflow/import/translator.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {

// A tensor of an earlier choice on the same condition comes through the list that it collects.
Tensor Translator::visible(const Tensor& tensor) {
  if (closed_.empty() || !tensor.defined() || !body(tensor).recorded()) return tensor;
  const auto branch = closed_.find(body(tensor).node.graph.lock().get());
  if (branch == closed_.end()) return tensor;
  if (tensor.has_value()) return alias(tensor);
  return list_item(visible(branch->second.lists.at(body(tensor).id)), reel::tensor(0),
                   {tensor.dtype(), tensor.shape()});
}

Value Translator::value_at(Edge edge) {
  const Values& values = made_[edge.vertex].values;
  if (edge.output >= std::ssize(values)) {
    fail("\"{}\" has no output {} where it is used", flow_.vertices[edge.vertex].node->name(),
         edge.output);
  }
  Value value = values[edge.output];
  value.tensor = visible(value.tensor);
  return value;
}

std::optional<Operation> Translator::wait_for(int source) {
  const Made& made = made_[source];
  if (!made.done.defined()) return std::nullopt;
  if (!closed_.contains(Access::node(made.done).graph.lock().get())) return made.done;
  return made.token.defined() ? std::optional<Operation>(visible(made.token)) : std::nullopt;
}

Tensor Translator::token_after(int source) {
  const std::optional<Operation> done = wait_for(source);
  const ControlDependencies after(done ? std::vector{*done} : std::vector<Operation>());
  return feedable(tensor(true), {});
}

// As a result of a branch or a pass, which has to bring the effects before it along.
Value Translator::finished_value(Edge edge) {
  Value value = value_at(edge);
  const std::optional<Operation> done =
      flow_.vertices[edge.vertex].follows_effect ? wait_for(edge.vertex) : std::nullopt;
  if (!done || value.is_fixed() ||
      (value.kind == Value::Kind::tensor && !value.tensor.has_value())) {
    return value;
  }
  const ControlDependencies after({*done});
  return identity(tensor_in(value));
}

// A stack becomes a list, which each branch and loop that uses it takes and gives back.
std::vector<int> Translator::stacks_around(const Unit& unit) const {
  std::vector<int> found;
  for (const int index : unit.members) {
    const Vertex& vertex = flow_.vertices[index];
    if (!is_among(vertex.type(), stack_types) || vertex.inputs.empty()) continue;
    const int origin = flow_.vertices[vertex.inputs[0].vertex].origin;
    if (stacks_.contains(origin) &&
        flow_.encloses(flow_.vertices[origin].region, flow_.regions[unit.region].parent)) {
      found.push_back(origin);
    }
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

Values Translator::use_stack(int index, const Op& op) {
  if (op.is("Stack StackV2")) {
    stacks_[index] = {List().as_tensor(), {}};
    Value handle = tensor(false);
    handle.kind = Value::Kind::stack;
    return handle;
  }
  op.value(0);
  const auto found = stacks_.find(flow_.vertices[flow_.vertices[index].inputs[0].vertex].origin);
  if (found == stacks_.end()) fail<Unimplemented>("its stack is chosen as the graph runs");
  auto& [list, top] = found->second;
  const Tensor old_list = visible(list);

  if (op.is("StackPush StackPushV2")) {
    Value item = op.value(1);
    if (!item.is_fixed() && item.kind != Value::Kind::tensor) item = op[1];
    if (!item.is_fixed()) {
      list = list_with(old_list, list_length(old_list), item.tensor, {Growth::grows});
    }
    top = item;
    return item;
  }
  if (!top.tensor.defined() && !top.is_fixed()) fail("nothing was pushed on its stack");
  Value item = top;
  if (top.is_fixed()) {
    if (item.tensor.defined()) item.tensor = tensor(false);
    return item;
  }
  const Tensor end = list_length(old_list) - 1;
  list = resized_list(old_list, end);
  item.tensor = list_item(old_list, end, {top.tensor.dtype(), top.tensor.shape()});
  return item;
}

Translator::Choice Translator::parts_of_choice(const Unit& unit) const {
  Choice choice{.predicate = flow_.regions[unit.region].predicate};
  for (const int index : unit.members) {
    const Vertex& vertex = flow_.vertices[index];
    if (flow_.encloses(unit.region + 1, vertex.region)) {
      choice.sides[1].push_back(index);
    } else {
      (flow_.encloses(unit.region, vertex.region) ? choice.sides[0] : choice.joins)
          .push_back(index);
    }
    for (const Edge edge : vertex.inputs) {
      const Vertex& source = flow_.vertices[edge.vertex];
      if (source.role == Vertex::Role::branch_switch && source.inner == unit.region) {
        choice.predicate = source.inputs[1];
      }
    }
  }
  return choice;
}

void Translator::translate_choice(const Unit& unit) {
  const Choice parts = parts_of_choice(unit);
  const std::vector<int>& joins = parts.joins;
  const std::vector<int> stacks = stacks_around(unit);
  std::vector<Tensor> lists;
  lists.reserve(stacks.size());
  for (const int stack : stacks) lists.push_back(visible(stacks_[stack].list));
  const auto position_of = [&](int join, bool side) {
    return flow_.region_of(flow_.vertices[join].inputs[0]) == unit.region + (side ? 1 : 0) ? 0 : 1;
  };

  const auto branch = [&](bool side) {
    for (std::size_t i = 0; i < stacks.size(); ++i) stacks_[stacks[i]].list = lists[i];
    translate(unit.region + (side ? 1 : 0), parts.sides[side ? 1 : 0]);
    Values results;
    for (const int join : joins) {
      results.push_back(finished_value(flow_.vertices[join].inputs[position_of(join, side)]));
    }
    for (const int stack : stacks) results.emplace_back(visible(stacks_[stack].list));
    return results;
  };
  const Tensor condition = tensor_in(finished_value(parts.predicate));
  RecordedChoice choice;
  try {
    if (condition.dtype() != boolean) {
      fail("the condition must be bool, got {}", describe(condition));
    }
    choice = record_choice(condition, branch, Effects::on_demand);
  } catch (Error& error) {
    error.surround("", fmt::format(" (in the branches of \"{}\")",
                                   flow_.vertices[unit.members.back()].node->name()));
    throw;
  }

  const Tensors& outputs = recording_graph().node(endpoint_of(choice.node.taken).node).outputs;
  for (const Flow::Block& block : choice.node.flow->blocks) {
    ClosedBranch& closed = closed_[&graph_of(block)] = {block.graph, {}};
    for (std::size_t i = 0; i < block.collected.size(); ++i) {
      closed.lists.emplace(body(block.collected[i]).id, outputs[block.first_list + i]);
    }
  }
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    stacks_[stacks[i]].list = choice.results[joins.size() + i].tensor;
  }
  for (std::size_t i = 0; i < joins.size(); ++i) {
    Values& values = made_[joins[i]].values = choice.results[i];
    if (flow_.vertices[joins[i]].outputs_used > 1) {
      values.emplace_back(
          where(condition, position_of(joins[i], true), position_of(joins[i], false)));
    }
    translate_vertex(joins[i]);
  }
}

// The vertices of a loop that its LoopCond needs.
std::vector<int> Translator::condition_of(const Unit& unit) const {
  std::unordered_set<int> untested(unit.members.begin(), unit.members.end());
  std::vector<int> tested{flow_.regions[unit.region].predicate.vertex};
  untested.erase(tested[0]);
  for (std::size_t next = 0; next < tested.size(); ++next) {
    const Vertex& vertex = flow_.vertices[tested[next]];
    if (vertex.role == Vertex::Role::loop_merge && vertex.region == unit.region) continue;
    std::ranges::copy_if(vertex.sources(), std::back_inserter(tested),
                         [&](int source) { return untested.erase(source) != 0; });
  }
  return tested;
}

void Translator::translate_loop(const Unit& unit) {
  const int test = flow_.regions[unit.region].predicate.vertex;
  if (test < 0) {
    fail("the loop of \"{}\" has no LoopCond", flow_.vertices[unit.members[0]].node->name());
  }
  const auto is_own = [&](int index, Vertex::Role role) {
    return flow_.vertices[index].role == role && flow_.vertices[index].region == unit.region;
  };
  ImportedLoop loop{.initial = {}, .effects = Effects::on_demand};
  std::vector<int> merges;
  std::vector<std::size_t> references;  // positions in `merges`
  for (const int index : unit.members) {
    if (!is_own(index, Vertex::Role::loop_merge)) continue;
    merges.push_back(index);
    const Edge enter = flow_.vertices[index].inputs[0];
    if (made_[enter.vertex].values[0].kind == Value::Kind::reference) {
      references.push_back(merges.size() - 1);
      loop.initial.emplace_back(value_at(enter)).tensor = {};
    } else {
      loop.initial.push_back(finished_value(enter));
    }
    loop.declared.push_back(Attrs(*flow_.vertices[index].node).listed_shape("_output_shapes", 0));
  }
  const std::vector<int> stacks = stacks_around(unit);
  for (const int stack : stacks) loop.initial.emplace_back(visible(stacks_[stack].list));
  // A reference is the same on each pass, so a token goes round in its place and brings its
  // updates.
  const std::size_t first_token = loop.initial.size();
  const auto add_tokens = [&](Values& values, int input) {
    for (const std::size_t i : references) {
      values.emplace_back(token_after(flow_.vertices[merges[i]].inputs[input].vertex));
    }
  };
  add_tokens(loop.initial, 0);
  const auto take = [&](const Values& values) {
    for (std::size_t i = 0; i < merges.size(); ++i) {
      made_[merges[i]] = {{values[i], tensor(0)}, {}, {}};
    }
    for (std::size_t k = 0; k < references.size(); ++k) {
      made_[merges[references[k]]].done = identity(values[first_token + k].tensor);
    }
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      stacks_[stacks[i]].list = values[merges.size() + i].tensor;
    }
  };

  const std::vector<int> tested = condition_of(unit);
  loop.condition = [&](const Values& values) {
    take(values);
    translate(unit.region, tested);
    return tensor_in(finished_value({test, 0}));
  };
  loop.body = [&](const Values& values) {
    take(values);
    translate(unit.region, unit.members);
    Values next;
    for (const int merge : merges) next.push_back(finished_value(flow_.vertices[merge].inputs[1]));
    for (const int stack : stacks) next.emplace_back(visible(stacks_[stack].list));
    add_tokens(next, 1);
    return next;
  };
  Values results = record_passes(std::move(loop));
  for (std::size_t k = 0; k < references.size(); ++k) {
    const ControlDependencies after({identity(results[first_token + k].tensor)});
    results[references[k]].tensor = tensor_in(results[references[k]]);
  }
  take(results);

  for (const int index : unit.members) {
    if (!is_own(index, Vertex::Role::loop_switch)) continue;
    const int merge =
        flow_.source_of(flow_.vertices[index].inputs[0], "Identity RefIdentity").vertex;
    made_[index] = {
        is_own(merge, Vertex::Role::loop_merge) ? Values(made_[merge].values[0]) : Values(),
        {},
        {}};
  }
}

// A result of a branch that no Merge takes can still be fetched, when that branch is taken.
void Translator::expose_loose_end(int index) {
  const Values& values = made_[index].values;
  if (values.size() != 1 || values[0].is_fixed() || !values[0].tensor.defined()) {
    return names_[index].clear();
  }
  const InNameOf errors("a branch that was not taken has no values");
  const NameScope names(legal_name(names_[index]) + '/');
  GraphState& graph = recording_graph();
  const int node = endpoint_of(identity(visible(values[0].tensor))).node;
  graph.rename(node, names_[index]);
  graph.prevent_feeding_only(node);
}

}  // namespace reel::detail
