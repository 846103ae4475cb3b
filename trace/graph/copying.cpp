// Copies within a graph, and imports from another.
#include "trace/graph/copying.hpp"

#include <algorithm>

#include <reel/collection.hpp>
#include <reel/control_flow.hpp>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "state/pending_restore.hpp"
#include "trace/graph/fetches.hpp"

namespace reel {
namespace detail {
namespace {

void add_swaps(Transcriber& transcriber, const GraphState& source, const std::vector<Swap>& swaps) {
  for (const auto& [original, replacement] : swaps) {
    const Endpoint at = locate_tensor(source, original, "replace");
    const Tensor& replaced = source.tensor(at);
    const auto* variable = std::get_if<Variable>(&Access::value(replacement));
    const auto* tensor = std::get_if<Tensor>(&Access::value(replacement));
    if (variable == nullptr && tensor == nullptr) {
      fail("the replacement for \"{}\" must be a tensor or a variable", replaced.name());
    }
    const bool by_handle =
        variable != nullptr && body(replaced).slot && !state_of(*variable).compute;
    Tensor given = tensor != nullptr ? *tensor : Tensor();
    if (variable != nullptr) {
      given = by_handle ? handle_of(*variable) : variable->read();
    }
    require_replacement(given, replaced);
    listeners.recorder->made(given);
    transcriber.swap(at, given);
  }
}

Tensor generator_like(const Node& node) {
  Slot& original = *body(node.outputs[0]).slot;
  const auto slot = std::make_shared<Slot>(original.name, original.spec);
  const std::lock_guard lock(original.mutex);
  slot->fresh_value = original.fresh_value;
  const bool live = listeners.recorder->is_live();
  if (live) {
    slot->value = slot->fresh_value();
  }
  Tensor handle = handle_for(slot, live);
  listeners.recorder->record({variable_handle_op, InputList(), {}, node.name}, {&handle, 1});
  return handle;
}

}  // namespace

Tensor state_like(const Node& node) {
  const Tensor& original = node.outputs[0];
  if (!body(original).slot) {
    return {};
  }
  // The graph only refers to eager state.
  if (node.primitive != &variable_handle_op) {
    return handle_for(body(original).slot, true);
  }
  const Variable variable = variable_of(original);
  return variable.defined()
             ? handle_of(blank_twin(variable, current_context().name_scope + node.name))
             : generator_like(node);
}

Variable listed_twin(const Variable& original) {
  Variable twin = blank_twin(original, key_of(original));
  add_to_collection(keys::global_variables, twin);
  if (twin.trainable()) {
    add_to_collection(keys::trainable_variables, twin);
  }
  return twin;
}

void initialize_with(const Variable& variable, const Tensor& value) {
  const NameScope names(key_of(variable) + '/');
  state_of(variable).initializer =
      apply(assign_op, {handle_of(variable), constant(value, "initial_value")}, {}, "Assign");
}

void import_whole(GraphState& graph, FunctionRef<void()> add) {
  Registry& registry = graph.registry();
  if (!registry.pending_restores) return graph.whole_or_nothing(add);
  const std::size_t known = global_variables().size();
  graph.whole_or_nothing(add);
  const std::vector<Variable> all = global_variables();
  std::map<std::string, std::vector<Variable>> parts;
  for (const Variable& listed : std::span(all).subspan(known)) {
    for (const Variable& variable : listed.parts()) {
      offer_to_restores(registry, key_of(variable), handle_of(variable));
      if (const auto& place = state_of(variable).part_of) parts[place->name].push_back(variable);
    }
  }
  // A checkpoint holds a partitioned variable as one tensor.
  for (const auto& [name, group] : parts) {
    const PartOf& place = *state_of(group[0]).part_of;
    std::int64_t lacking = place.shape[place.axis];
    for (const Variable& part : group) lacking -= part.shape()[place.axis];
    if (lacking != 0) continue;
    const Variable joined = join_parts(group);
    offer_to_restores(registry, name, Access::handle(joined));
  }
}

Graph standalone_graph(const GraphState& source, const std::vector<Endpoint>& inputs,
                       const std::vector<Endpoint>& roots,
                       FunctionRef<Tensor(const Variable&)> value_of) {
  Graph result;
  const Scope recording = result.as_default();
  const auto own_state = [&](const Node& node) {
    if (!body(node.outputs[0]).slot) {
      return Tensor();
    }
    const Variable original = variable_of(node.outputs[0]);
    if (!original.defined()) {
      return generator_like(node);
    }
    const Variable twin = listed_twin(original);
    initialize_with(twin, value_of(original));
    return handle_of(twin);
  };
  const Transcriber::Rules rules{own_state};
  Transcriber transcriber(source, rules);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& argument = source.tensor(inputs[i]);
    transcriber.swap(inputs[i],
                     placeholder(argument.dtype(), argument.shape(), fmt::format("input_{}", i)));
  }
  transcriber.run(roots);

  // A file has no recorded order, so each op on state waits for the one before.
  GraphState& graph = recording_graph();
  std::vector<int> stateful;
  for (const int index : source.needed_by(roots).nodes) {
    if (source.node(index).primitive->effect == Effect::none) {
      continue;
    }
    stateful.push_back(graph.find(transcriber.operation(index)).node);
  }
  int earlier = -1;
  auto next = stateful.begin();
  graph.edit(stateful, [&](Node& node) {
    if (earlier >= 0) {
      node.after.push_back(earlier);
    }
    earlier = *next++;
  });

  const ControlDependencies after(
      {group({earlier < 0 ? Operation() : graph.operation(earlier)}, "effects")});
  for (std::size_t i = 0; i < roots.size() && roots[i].output != Endpoint::whole_node; ++i) {
    identity(transcriber.required(roots[i]), fmt::format("output_{}", i));
  }
  return result;
}

ItemCopier items_through(const Transcriber& transcriber, const GraphState& source) {
  return {.variable =
              [&](const Variable& original) {
                const Tensor& handle = handle_of(original);
                if (!source.owns(body(handle).node)) {
                  return original;
                }
                const Tensor copy = transcriber.tensor(endpoint_of(handle));
                return copy.defined() ? variable_of(copy) : Variable();
              },
          .tensor =
              [&](const Tensor& original) {
                return source.owns(body(original).node) ? transcriber.tensor(endpoint_of(original))
                                                        : original;
              },
          .operation =
              [&](const Operation& original) {
                return source.owns(Access::node(original))
                           ? transcriber.operation(Access::node(original).index)
                           : Operation();
              }};
}

Tensor GraphState::with_reads_guarded(const Tensor& value) {
  const auto guard = lock();
  const Transcriber::Rules rules{same_state};
  Transcriber transcriber(*this, rules);
  std::unordered_set<int> changed;
  for (const int index : needed_by({endpoint_of(value)}).nodes) {
    const Node& next = nodes_[index];
    const Variable read =
        next.primitive == &read_variable_op ? variable_of(next.inputs[0]) : Variable();
    if (read.defined() && owns(Access::node(state_of(read).initializer))) {
      Tensor initial = nodes_[find(read.initializer()).node].inputs[1];
      transcriber.swap(
          {index, 0},
          cond(read.is_initialized(), [&] { return read.read(); }, [&] { return initial; }));
      changed.insert(index);
    } else if (std::ranges::any_of(next.inputs, [&](const Tensor& input) {
                 return changed.contains(endpoint_of(input).node);
               })) {
      changed.insert(index);
    } else {
      for (const Tensor& output : next.outputs) {
        transcriber.swap(endpoint_of(output), output);
      }
    }
  }
  transcriber.run({endpoint_of(value)});
  return transcriber.required(endpoint_of(value));
}

namespace {

std::vector<Tensor> add_copies(const std::shared_ptr<GraphState>& graph,
                               const std::vector<Tensor>& targets, const std::vector<Swap>& swaps,
                               const CopyOptions& options) {
  const Scope recording =
      open_scope(current_context().graph == graph ? derived_context() : graph->root_context());
  const NameScope names(options.prefix);
  const Transcriber::Rules rules{same_state};
  Transcriber transcriber(*graph, rules);
  for (int index = 0; index < graph->size(); ++index) {
    const Node& node = graph->node(index);
    if (node.function == with_default_op.function) {
      transcriber.swap({index, 0}, node.outputs[0]);
    }
  }
  add_swaps(transcriber, *graph, swaps);

  std::vector<Endpoint> roots;
  roots.reserve(targets.size());
  for (const Tensor& target : targets) {
    roots.push_back({graph->find(Operation(target)).node, body(target).output});
  }
  const int first_copy = graph->size();
  transcriber.run(roots);
  std::vector<Tensor> copies(roots.size());
  std::ranges::transform(roots, copies.begin(),
                         [&](Endpoint root) { return transcriber.required(root); });

  for (auto& [key, items] : graph->registry().collections) {
    for (std::size_t i = 0, count = items.size(); i < count; ++i) {
      const auto* original = std::any_cast<Tensor>(&items[i]);
      if (original == nullptr || !original->defined() || !graph->owns(body(*original).node)) {
        continue;
      }
      const Tensor copy = transcriber.tensor(endpoint_of(*original));
      if (copy.defined() && graph->owns(body(copy).node) && endpoint_of(copy).node >= first_copy) {
        items.emplace_back(copy);
      }
    }
  }
  return copies;
}

std::string add_graph(const GraphState& graph, const ImportOptions& options) {
  const NameScope names(options.prefix.empty() ? current_context().name_scope : options.prefix);
  const Transcriber::Rules rules{.stand_in = state_like, .keeps_devices = !options.clear_devices};
  Transcriber transcriber(graph, rules);
  add_swaps(transcriber, graph, options.inputs);

  std::vector<Endpoint> everything;
  for (int index = 0; index < graph.size(); ++index) {
    if (graph.node(index).is_dropped()) {
      continue;
    }
    everything.push_back({index});
    for (const Tensor& output : graph.node(index).outputs) {
      everything.push_back(endpoint_of(output));
    }
  }
  transcriber.run(everything);
  const ItemCopier copier = items_through(transcriber, graph);
  for (int index = 0; index < graph.size(); ++index) {
    const Variable original =
        graph.node(index).is_dropped() ? Variable() : graph.operation(index).variable();
    const Operation copy = transcriber.operation(index);
    if (original.defined() && graph.node(index).primitive == &variable_handle_op &&
        copy.defined()) {
      state_of(copy.variable()).initializer = copier.operation(original.initializer());
    }
  }
  copy_collections(graph.registry(), names.name(), copier);
  return names.name();
}

}  // namespace
}  // namespace detail

using namespace detail;

std::vector<Tensor> copy_with_swaps(const std::vector<Tensor>& targets,
                                    const std::vector<Swap>& swaps, const CopyOptions& options) {
  if (targets.empty()) {
    return {};
  }
  const std::shared_ptr<GraphState> graph = graph_of(targets[0]);
  if (graph->is_nested()) {
    fail("copy_with_swaps: \"{}\" is inside a branch or a loop body; copy its result",
         targets[0].name());
  }
  std::vector<Tensor> copies;
  graph->whole_or_nothing([&] { copies = add_copies(graph, targets, swaps, options); });
  return copies;
}

std::string import_graph(const Graph& source, const ImportOptions& options) {
  const GraphState& graph = *Access::state(source);
  const Context& context = current_context();
  if (!context.registry->is_graph() || context.graph.get() == &graph || is_recording_nested()) {
    fail<FailedPrecondition>(
        "import_graph: another graph must be the default, outside any branch or loop; see "
        "Graph::as_default()");
  }
  const std::scoped_lock guards(graph.registry().mutex, context.registry->mutex);
  std::string prefix;
  import_whole(static_cast<GraphState&>(*context.graph),
               [&] { prefix = add_graph(graph, options); });
  return prefix;
}

}  // namespace reel
