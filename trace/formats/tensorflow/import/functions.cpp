// Calls, which are inlined, and the branches and loops of TensorFlow 2.
#include <numeric>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/tensorflow/import/translator.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

// A generic function names the attributes of its call in place of values.
schema::FunctionDef instantiated(schema::FunctionDef function, const schema::FunctionName& call) {
  for (schema::NodeDef& node : *function.mutable_node_def()) {
    for (schema::AttrEntry& entry : *node.mutable_attr()) {
      for (const schema::AttrEntry& given : call.attr()) {
        if (!entry.value().placeholder().empty() && entry.value().placeholder() == given.key()) {
          *entry.mutable_value() = given.value();
        }
      }
    }
  }
  return function;
}

const schema::FunctionDef& required_function(const ImportState& state, const std::string& name) {
  const schema::FunctionDef* found = state.function(name);
  if (found == nullptr) fail("the file has no function \"{}\"", name);
  return *found;
}

std::vector<Edge> results_of(const schema::FunctionDef& function, Dataflow& flow) {
  std::map<std::string_view, std::string_view> by_name;
  for (const auto& result : function.ret()) by_name.emplace(result.key(), result.value());
  std::vector<Edge> edges;
  for (const auto& output : function.signature().output_arg()) {
    if (!by_name.contains(output.name())) {
      fail(R"(the function "{}" does not give "{}")", function.signature().name(), output.name());
    }
    edges.push_back(flow.edge_for(by_name[output.name()]));
  }
  return edges;
}

// As Python takes a tensor for true or false.
Tensor truth_of(const Tensor& x) {
  if (x.dtype() == boolean && x.rank() <= 0) return x;
  return x.rank() == 0 ? x != 0 : size_of(x) > 0;
}

}  // namespace

// The results wait for the function's effects.
Values Translator::call(const schema::FunctionName& function, const Values& arguments) {
  const Nesting nesting(state_);
  const schema::FunctionDef* definition = &required_function(state_, function.name());
  schema::FunctionDef specific;
  if (!definition->signature().attr().empty()) {
    definition = &(specific = instantiated(*definition, function));
  }
  if (definition->signature().input_arg_size() != std::ssize(arguments)) {
    fail("the function \"{}\" takes {} arguments, not {}", function.name(),
         definition->signature().input_arg_size(), arguments.size());
  }
  Dataflow flow = state_.flow_of(*definition);
  std::vector<int> members(flow.size());
  std::iota(members.begin(), members.end(), 0);
  std::vector<int> effects;
  std::ranges::copy_if(members, std::back_inserter(effects), [&](int index) {
    return flow.vertices[index].region == 0 &&
           (is_update(flow.vertices[index].type()) || flow.vertices[index].type() == "Assert");
  });
  for (const auto& named : definition->control_ret()) {
    const int index = flow.edge_for(named.value()).vertex;
    if (flow.vertices[index].follows_effect && flow.vertices[index].region == 0) {
      effects.push_back(index);
    }
  }
  for (const int index : effects) flow.vertices[index].is_control_input = true;

  Translator inner(state_, flow);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    inner.made_[i].values = arguments[i];
  }
  state_.calls.emplace_back(function.name(), &inner);
  try {
    inner.translate(0, members);
  } catch (...) {
    state_.calls.pop_back();
    throw;
  }
  state_.calls.pop_back();
  Values results;
  for (const Edge edge : results_of(*definition, flow)) {
    results.push_back(inner.finished_value(edge));
  }
  if (effects.empty()) return results;

  std::vector<Operation> done(effects.size());
  std::ranges::transform(effects, done.begin(), [&](int index) { return inner.made_[index].done; });
  // As an assertion it runs with a body, and so does an op among these that reel lacks.
  const ControlDependencies after(done);
  const Tensor holds = identity(tensor(true));
  const ControlDependencies finished({apply(assert_op, {holds, holds}, MessageAttributes{})});
  if (results.empty()) return identity(holds);
  for (Value& result : results) {
    if (!result.is_fixed()) result.tensor = identity(tensor_in(result));
  }
  return results;
}

// The branches are halved, so that many do not nest deep.
Values Translator::translate_case(const Op& op, const Values& arguments, int first, int last) {
  if (last < 0) fail("it has no branches");
  if (first == last) return call(op.list("branches").func(first), arguments);
  const Nesting nesting(state_);
  const int middle = (first + last + 1) / 2;
  const auto branch = [&](bool side) {
    return side ? translate_case(op, arguments, first, middle - 1)
                : translate_case(op, arguments, middle, last);
  };
  // An index that is out of range takes the last.
  return record_choice((op[0] >= first) & (op[0] < middle), branch, Effects::always_run).results;
}

Values Translator::translate_while(const Op& op, const Values& arguments) {
  const schema::FunctionDef& body = required_function(state_, op.function("body").name());
  Dataflow flow = state_.flow_of(body);
  ImportedLoop loop{arguments};
  for (const Edge edge : results_of(body, flow)) {
    const auto i = static_cast<int>(loop.unchanged.size());
    loop.unchanged.push_back(flow.source_of(edge, "Identity").vertex == i);
    loop.declared.push_back(op.listed_shape("output_shapes", i));
  }
  loop.condition = [&](const Values& values) {
    const Values verdict = call(op.function("cond"), values);
    if (verdict.size() != 1) fail("its condition gives {} results", verdict.size());
    return truth_of(tensor_in(verdict[0]));
  };
  loop.body = [&](const Values& values) { return call(op.function("body"), values); };
  return record_passes(std::move(loop));
}

Values Translator::translate_call(const Op& op) {
  const bool chooses = op.is("If StatelessIf Case StatelessCase");
  Values arguments;
  for (int i = chooses ? 1 : 0; i < op.size(); ++i) {
    arguments.push_back(
        op.value(i).is_fixed() || op.value(i).kind == Value::Kind::tensor ? op.value(i) : op[i]);
  }
  if (op.is("PartitionedCall StatefulPartitionedCall")) return call(op.function("f"), arguments);
  if (!op.is(calling_types)) {
    schema::FunctionName function;
    function.set_name(op.node().op());
    *function.mutable_attr() = op.node().attr();
    return call(function, arguments);
  }

  const int first_new = recording_graph().size();
  const auto branch = [&](bool side) {
    return call(op.function(side ? "then_branch" : "else_branch"), arguments);
  };
  Values results = !chooses ? translate_while(op, arguments)
                   : op.is("If StatelessIf")
                       ? record_choice(truth_of(op[0]), branch, Effects::always_run).results
                       : translate_case(op, arguments, 0, op.list("branches").func_size() - 1);
  // One more result, so that waiting for it runs its effects even if it gives nothing.
  if (const GraphState& graph = recording_graph();
      graph.size() > first_new && graph.node(graph.size() - 1).primitive->effect != Effect::none) {
    const ControlDependencies after({graph.operation(graph.size() - 1)});
    results.emplace_back(identity(tensor(true)));
  }
  for (std::size_t i = 0; chooses && i < results.size(); ++i) {
    Tensor& x = results[i].tensor;
    if (x.defined() && x.rank() == unknown) {
      x = assumed(x, op.listed_shape("output_shapes", static_cast<int>(i)));
    }
  }
  return results;
}

}  // namespace reel::detail
