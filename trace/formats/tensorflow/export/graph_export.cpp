#include "trace/formats/tensorflow/export/graph_export.hpp"

#include <fmt/ranges.h>

#include "autodiff/recompute.hpp"
#include "base/immortal.hpp"
#include "core/apply.hpp"
#include "io/tensor_value.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/graph/foreign.hpp"
#include "trace/graph/gradient_override.hpp"
#include "trace/graph/late.hpp"

namespace reel::detail {
namespace {

struct ExportRules {
  ExportRules() {
    for (const auto family :
         {array_exports, list_exports, math_exports, state_exports, window_exports}) {
      for (const ExportRule& rule : family()) {
        by_primitive.emplace(rule.primitive, &rule);
      }
    }
  }

  std::unordered_map<const Primitive*, const ExportRule*> by_primitive;
};

bool is_draw(const Node& node) {
  return is_one_of(*node.primitive, {&uniform_op, &normal_op, &truncated_normal_op, &uniform_int_op,
                                     &remainders_op, &gamma_op});
}

// In place of the second seed, for a generator that serves many ops.
constexpr std::int64_t shared_stream = INT64_MIN;

// A generator has a seed if it starts the same each time.
Seeds seeds_of(Slot& generator) {
  const std::lock_guard lock(generator.mutex);
  const auto words = generator.fresh_value().to_vector<std::int64_t>();
  if (words != generator.fresh_value().to_vector<std::int64_t>()) return {};
  return {words[0], words.size() > 2 ? words[1] : shared_stream};
}

Refs write_stored(const Exported& x, const StoredNode& stored) {
  const auto& given = stored.definition.input();
  const auto count = std::count_if(
      given.begin(), given.end(), [](const std::string& input) { return !input.starts_with('^'); });
  if (!stored.can_export || count > std::ssize(x.in)) throw LeftOut();
  x.graph.state.keep_needs_of(stored);
  std::vector<OutputGroup> groups = output_groups(stored.signature, Attrs(stored.definition));
  const bool is_guessed = groups.empty();
  for (std::size_t i = 0; is_guessed && i < stored.output_types.size(); ++i) {
    groups.push_back(
        {i < stored.output_names.size() ? stored.output_names[i] : fmt::format("output:{}", i),
         {stored.output_types[i]}});
  }
  return x.b.add_stored(stored.definition, {x.in.begin(), x.in.begin() + count}, groups);
}

const Needs::OfFlow* needs_inside(const Needs& needs, int index) {
  const auto flow = needs.flows.find(index);
  return flow == needs.flows.end() ? nullptr : &flow->second;
}

// `formless` has a node for each thing that TensorFlow lacks.
void report(const std::map<std::string, std::string_view>& formless,
            const std::vector<std::string_view>& left_out) {
  std::string listed;
  for (const auto& [what, node] : formless) {
    listed += fmt::format("{}{} (node \"{}\")", listed.empty() ? "" : ", ", what, node);
  }
  if (!listed.empty()) {
    fail<Unimplemented>("cannot export, since TensorFlow has no form of: {}", listed);
  }
  if (!left_out.empty()) {
    warn(
        fmt::format("{} nodes are not exported, from \"{}\" on: they need an unsupported op that "
                    "takes a reference",
                    left_out.size(), left_out[0]));
  }
}

// One repeated number is stored once, and a few numbers do not matter.
bool is_bulky(const Tensor& value) {
  constexpr std::int64_t least_elements = 256;
  return value.has_value() && !body(value).slot && value.size() >= least_elements &&
         std::ranges::count(body(value).strides, 0) < value.rank();
}

// The initializers of the variables in `restored` that need a bulky constant.
std::unordered_set<int> bulky_initializers(const GraphState& graph, const Needs& needs,
                                           const std::unordered_set<const Slot*>& restored) {
  std::unordered_set<int> found;
  std::vector<bool> needs_bulk(graph.size());
  for (const int index : restored.empty() ? std::vector<int>() : needs.nodes) {
    const Node& node = graph.node(index);
    needs_bulk[index] = (node.primitive == &constant_op && is_bulky(node.outputs[0])) ||
                        std::ranges::any_of(node.inputs, [&](const Tensor& input) {
                          return bool{needs_bulk[endpoint_of(input).node]};
                        });
    if (needs_bulk[index] && node.primitive == &assign_op &&
        restored.contains(body(node.inputs[0]).slot.get()) &&
        variable_of(node.inputs[0]).initializer() == graph.operation(index) &&
        graph.consumers_of({index, 0}).empty()) {
      found.insert(index);
    }
  }
  return found;
}

}  // namespace

schema::FunctionDef& ExportState::new_function(std::string_view role) {
  schema::GraphDef::Library& library = *meta.mutable_graph_def()->mutable_library();
  schema::FunctionDef& function = *library.add_function();
  function.mutable_signature()->set_name(fmt::format("reel_{}_{}", role, library.function_size()));
  return function;
}

void ExportState::keep_needs_of(const StoredNode& stored) {
  const auto& functions = stored.file->meta.graph_def().library().function();
  if (!stored.signature.name().empty() && kept.insert("op " + stored.signature.name()).second) {
    *meta.mutable_meta_info_def()->mutable_stripped_op_list()->add_op() = stored.signature;
  }
  for (std::vector<const schema::NodeDef*> pending{&stored.definition}; !pending.empty();) {
    const schema::NodeDef& node = *pending.back();
    pending.pop_back();
    std::vector<std::string_view> named{node.op()};
    for (const schema::AttrEntry& entry : node.attr()) {
      if (entry.value().has_func()) named.emplace_back(entry.value().func().name());
      for (const schema::FunctionName& each : entry.value().list().func()) {
        named.emplace_back(each.name());
      }
    }
    for (const schema::FunctionDef& function : functions) {
      if (std::ranges::count(named, function.signature().name()) == 0 ||
          !kept.insert(function.signature().name()).second) {
        continue;
      }
      *meta.mutable_graph_def()->mutable_library()->add_function() = function;
      for (const schema::NodeDef& inner : function.node_def()) pending.push_back(&inner);
    }
  }
}

Shape exported_shape(const Tensor& x) {
  return body(x).slot || x.dtype() == DType::variant ? Shape() : lasting_shape(x);
}

Refs Exported::in_ops(const Refs& arguments,
                      const std::function<Tensors(const Tensors&)>& function) const {
  const std::shared_ptr<Recorder> recorder = make_recorder();
  auto& scratch = static_cast<GraphState&>(*recorder);
  Tensors stand_ins;
  for (const Ref& argument : arguments) {
    stand_ins.push_back(symbol({required_dtype(argument.type), argument.shape}));
    scratch.record({placeholder_op, InputList()}, {&stand_ins.back(), 1});
    graph.bind(stand_ins.back(), argument);
  }
  std::vector<Endpoint> roots;
  {
    const RecordingTo recording(&scratch);
    for (const Tensor& result : function(stand_ins)) {
      roots.push_back(endpoint_of(scratch.capture(result)));
    }
  }
  graph.state.lists.add(scratch);
  graph.write_needed(scratch, roots, false);
  Refs results;
  for (const Endpoint root : roots) results.push_back(graph.ref(scratch.tensor(root)));
  return results;
}

void GraphExport::bind(const Tensor& tensor, Ref ref) {
  ref.shape = exported_shape(tensor);
  refs_.insert_or_assign(body(tensor).id, std::move(ref));
}

const Ref& GraphExport::ref(const Tensor& tensor) const {
  if (generators.contains(body(tensor).id)) fail<Unimplemented>("the state of a random generator");
  if (!has(tensor)) throw LeftOut();
  return refs_.at(body(tensor).id);
}

const schema::NodeDef* GraphExport::definition(const Node& node) const {
  const auto found = written_.find(&node);
  if (found == written_.end()) throw LeftOut();
  return found->second;
}

Refs GraphExport::write_source(const Node& node) {
  if (node.outputs.empty()) return b_.add("NoOp", {});
  const Tensor& output = node.outputs[0];
  Slot* slot = body(output).slot.get();
  if (slot == nullptr) {
    if (!output.has_value()) {
      return b_.op("Placeholder", {},
                   {{"dtype", output.dtype()}, {"shape", exported_shape(output)}});
    }
    return output.dtype() == DType::variant ? constant_list(b_, state.lists, output)
                                            : b_.constant(output);
  }
  if (!variable_of(output).defined()) {
    generators[body(output).id] = seeds_of(*slot);
    return {};
  }
  const bool is_eager = node.primitive == &constant_op;
  const std::string name = is_eager ? b_.reserve(slot->name) : node.name;
  const Shape shape = output.dtype() == DType::variant ? Shape() : lasting_shape(output);
  Ref handle = b_.op("VarHandleOp", {},
                     {{"dtype", output.dtype()}, {"shape", shape}, {"shared_name", name.c_str()}});
  if (!is_eager) return handle;
  handle.node->set_name(name);
  b_.scope = name + '/';
  const Tensor value = apply(read_variable_op, {output});
  restored_.contains(slot) && is_bulky(value)
      ? b_.add("NoOp", {})
      : b_.add("AssignVariableOp _ dtype", {handle, b_.constant(value)});
  eager_variables.emplace_back(output, b_.last());
  bind(output, handle);
  return {};
}

Refs GraphExport::translate(const GraphState& graph, const Node& node, const Needs::OfFlow* needs) {
  if (node.inputs.empty()) return write_source(node);
  if (needs != nullptr) return write_flow(node, *flow_in(node.attributes), *needs);
  if (has_own_gradient(node)) return write_with_gradient(graph, node);
  // Its other inputs only serve a second pass, and the first gives the same gradient.
  if (node.primitive == &recompute_op) return b_.identity(ref(node.inputs[0]));

  Exported x{*this, b_, node, {}};
  for (const Tensor& input : node.inputs) {
    const auto generator = generators.find(body(input).id);
    if (generator == generators.end()) {
      x.in.push_back(ref(input));
    } else if (is_draw(node) && x.in.empty()) {
      // Draws from one generator get different seeds.
      x.seeds = generator->second[1] == shared_stream ? Seeds{generator->second[0], ++state.draws}
                                                      : generator->second;
      x.in.emplace_back();
    } else {
      const Seeds seeds = generator->second;
      for (const Tensor& output : node.outputs) generators[body(output).id] = seeds;
      return node.primitive->effect == Effect::none ? Refs() : b_.add("NoOp", {});
    }
  }
  if (const auto* foreign = node.attributes.get_if<ForeignAttributes>()) {
    const auto* stored = dynamic_cast<const StoredNode*>(foreign->stored.get());
    if (stored == nullptr) fail<Unimplemented>("{}", foreign->type);
    return write_stored(x, *stored);
  }
  if (const auto* late = node.attributes.get_if<LateAttributes>()) {
    if (const auto* stored = dynamic_cast<const StoredNode*>(late->op->stored.get())) {
      return write_stored(x, *stored);
    }
    return x.in_ops([&](const Tensors& in) {
      try {
        return late->op->compute(InputList(in.begin(), in.end()));
      } catch (const InvalidArgument&) {
        fail<Unimplemented>("an imported op, or its gradient, whose ranks or axes are not known");
      }
    });
  }
  const auto& rules = immortal<ExportRules>().by_primitive;
  if (const auto rule = rules.find(node.primitive); rule != rules.end()) {
    x.op = rule->second->op;
    return rule->second->write(x);
  }
  if (node.primitive->decompose == nullptr) fail<Unimplemented>("{}", node.primitive->name);
  return x.in_ops([&](const Tensors& in) {
    return node.primitive->decompose(InputList(in.begin(), in.end()), node.attributes);
  });
}

void GraphExport::wait_for_reads(const std::vector<const Slot*>& variables) {
  for (const Slot* variable : variables) {
    const auto found = reads_.find(variable);
    if (found == reads_.end()) continue;
    if (found->second.size() > 1) {
      const auto others = std::exchange(b_.after, found->second);
      b_.add("NoOp", {});
      found->second = {b_.last()};
      b_.after = others;
    }
    b_.after.push_back(found->second[0]);
  }
}

void GraphExport::note_read(const Node& node) {
  if (is_plain_read(node) && has(node.outputs[0])) {
    reads_[body(node.inputs[0]).slot.get()].push_back(b_.last());
  }
}

// With no `name`, it is a step of another node's rule.
void GraphExport::write_node(const GraphState& graph, const Node& node, const Needs::OfFlow* needs,
                             const std::string& name) {
  if (!name.empty()) {
    b_.scope = name + '/';
    b_.device = state.clear_devices || node.device == inherited_device ? "" : node.device;
  }
  for (const int earlier : node.after) {
    if (const schema::NodeDef* written = definition(graph.node(earlier))) {
      b_.after.push_back(written);
    }
  }
  const int first_new = b_.size();
  Refs outputs = translate(graph, node, needs);

  // Those of a branch or loop are in their places already, if they are all there.
  bool is_last = b_.size() > first_new;
  for (std::size_t i = 0; is_last && needs == nullptr && i < outputs.size(); ++i) {
    const std::string& suffix = outputs[i].suffix;
    is_last = outputs[i].node == b_.last() && (suffix.find(':', 1) != std::string::npos ||
                                               suffix == (i == 0 ? "" : fmt::format(":{}", i)));
  }
  if (!is_last && !outputs.empty() && !name.empty()) {
    outputs = outputs.size() == 1
                  ? Refs(b_.identity(outputs[0]))
                  : b_.add("IdentityN", outputs, {NamedValue::types_of("T", outputs)});
  }
  const bool is_own = b_.size() > first_new && (node.outputs.empty() || !has(node.outputs[0]));
  if (is_own && !name.empty()) b_.last()->set_name(name);
  written_[&node] = is_own ? b_.last() : nullptr;
  for (std::size_t i = 0; i < std::min(outputs.size(), node.outputs.size()); ++i) {
    if (outputs[i].type != schema::DT_INVALID) bind(node.outputs[i], outputs[i]);
  }
}

void GraphExport::write_needed(const GraphState& graph, const std::vector<Endpoint>& roots,
                               bool keeps_names) {
  const Needs needs = graph.needed_by(roots);
  const std::vector<const schema::NodeDef*> outer = b_.after;
  const schema::NodeDef* last_effect = nullptr;
  for (const int index : needs.nodes) {
    const Node& node = graph.node(index);
    if (node.inputs.empty() && !node.outputs.empty() && !node.outputs[0].has_value()) {
      written_[&node] = nullptr;
      continue;
    }
    const bool is_chained = node.primitive->effect != Effect::none && !graph.effects().empty();
    b_.after = outer;
    if (is_chained && last_effect != nullptr) b_.after.push_back(last_effect);
    wait_for_reads(variables_awaited_by(graph, node));
    write_node(graph, node, needs_inside(needs, index), keeps_names ? b_.reserve(node.name) : "");
    note_read(node);
    if (is_chained && written_[&node] != nullptr) last_effect = written_[&node];
  }
  b_.after = outer;
  if (last_effect != nullptr) b_.after.push_back(last_effect);
  // A scratch graph is about to go, and another may take its place in memory.
  for (const int index : needs.nodes) written_.erase(&graph.node(index));
}

GraphExport::Written GraphExport::written_for(const Node& node) const {
  Written written;
  if (written_.contains(&node)) written.definition = written_.at(&node);
  for (const Tensor& output : node.outputs) {
    written.outputs.push_back(has(output) ? std::optional(refs_.at(body(output).id))
                                          : std::nullopt);
  }
  return written;
}

void GraphExport::put_back(const Node& node, const Written& written) {
  written_.erase(&node);
  if (written.definition) written_[&node] = *written.definition;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    refs_.erase(body(node.outputs[i]).id);
    if (i >= written.outputs.size()) continue;
    if (const std::optional<Ref>& output = written.outputs[i]) bind(node.outputs[i], *output);
  }
}

void GraphExport::write_step(const GraphState& graph, const std::vector<ExportStep>& steps,
                             std::size_t step, const Needs& needs, const std::string& name) {
  const ExportStep& own = steps[step];
  for (const int earlier : own.after) {
    // Mere order does not make it need what was left out.
    const auto written = written_.find(&graph.node(steps[earlier].node));
    if (written != written_.end() && written->second != nullptr)
      b_.after.push_back(written->second);
  }
  wait_for_reads(own.awaited);
  write_node(graph, graph.node(own.node), needs_inside(needs, own.node), name);
  if (own.after.empty()) note_read(graph.node(own.node));
}

void GraphExport::write_graph(const GraphState& graph,
                              const std::unordered_set<const Slot*>& restored) {
  restored_ = restored;
  state.lists.add(graph);
  std::vector<Endpoint> roots;
  std::vector<std::string> names(graph.size());
  for (int index = 0; index < graph.size(); ++index) {
    names[index] = b_.reserve(graph.node(index).name);
    roots.push_back({index});
    const Flow* flow = flow_in(graph.node(index).attributes);
    for (int i = 0; flow != nullptr && i < std::ssize(flow->results); ++i) {
      roots.push_back({index, i});
    }
  }
  const Needs needs = graph.needed_by(roots);
  std::map<std::string, std::string_view> formless;
  std::vector<std::string_view> left_out;
  const std::unordered_set<int> emptied = bulky_initializers(graph, needs, restored);
  const std::vector<ExportStep> steps = ordered_steps(graph, needs, emptied);
  // A node with copies stands for one of its steps at a time.
  std::unordered_set<int> copied;
  for (const ExportStep& step : steps) {
    if (!step.has_name) copied.insert(step.node);
  }
  std::unordered_map<std::size_t, Written> made;
  const auto bring_back = [&](std::size_t step) {
    if (made.contains(step)) put_back(graph.node(steps[step].node), made.at(step));
  };
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const int index = steps[step].node;
    const Node& node = graph.node(index);
    std::ranges::for_each(steps[step].sources, bring_back);
    std::ranges::for_each(steps[step].after, bring_back);
    if (copied.contains(index)) put_back(node, {});
    b_.after.clear();
    b_.scope = names[index] + '/';
    try {
      if (emptied.contains(index)) {
        b_.add("NoOp", {});
        b_.last()->set_name(names[index]);
        written_[&node] = b_.last();
      } else {
        write_step(graph, steps, step, needs,
                   steps[step].has_name ? names[index] : b_.reserve(names[index] + "/ordered"));
      }
    } catch (const LeftOut&) {
      left_out.emplace_back(names[index]);
    } catch (const Unimplemented& error) {
      formless.try_emplace(error.what(), names[index]);
    }
    if (copied.contains(index)) made[step] = written_for(node);
  }
  for (std::size_t step = 0; step < steps.size(); ++step) {
    if (steps[step].has_name) bring_back(step);
  }
  b_.after.clear();
  b_.device.clear();
  report(formless, left_out);
}

}  // namespace reel::detail
