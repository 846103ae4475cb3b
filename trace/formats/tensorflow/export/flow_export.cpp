// Branches and loops become TensorFlow's If and While, with a function for each body.
#include "core/limits.hpp"
#include "io/tensor_value.hpp"
#include "trace/formats/tensorflow/export/function_export.hpp"

namespace reel::detail {
namespace {

// The parts of a node that are needed, and the places that they get.
class FlowExport {
 public:
  FlowExport(GraphExport& outer, Builder& b, const Node& node, const Flow& flow,
             const Needs::OfFlow& needs)
      : outer_(outer),
        b_(b),
        node_(node),
        flow_(flow),
        needs_(needs),
        is_stateful_(node.primitive->effect != Effect::none) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (needs.outputs[i] || i == taken()) {
        outputs_.push_back(i);
      }
    }
    for (std::size_t i = flow.carried() + 1; i < node.inputs.size(); ++i) {
      if (needs.inputs[i] && !outer.generators.contains(body(node.inputs[i]).id)) {
        captures_.push_back(i);
      }
    }
  }

  Refs branches() const {
    const Refs given = captured();
    Refs results;
    std::vector<const schema::FunctionDef*> functions;
    for (std::size_t k = 0; k < 2; ++k) {
      const Flow::Block& block = flow_.blocks[k];
      Function function(outer_.state, "branch", given);
      const auto effects = write_block(function, block, function.arguments.data(),
                                       [&] { return function.b.integer(0); });
      Builder& b = function.b;
      results.clear();
      for (const std::size_t i : outputs_) {
        const bool is_own = i >= block.first_list && i < block.first_list + block.collected.size();
        if (i <= taken()) {
          results.push_back(i < taken() ? function.graph.ref(block.results[i])
                                        : b.integer(static_cast<std::int64_t>(k), int64));
        } else {
          results.push_back(
              reserved_list(b, b.integer(is_own ? 1 : 0), outer_.state.lists.of(node_.outputs[i])));
          if (is_own) {
            results.back() = with_item(b, results.back(), b.integer(0),
                                       function.graph.ref(block.collected[i - block.first_list]));
          }
        }
        results.back().shape = exported_shape(node_.outputs[i]);
      }
      function.finish(results, effects, is_stateful_);
      functions.push_back(&function.definition);
    }
    Refs inputs = outer_.ref(node_.inputs[0]);
    inputs.insert(inputs.end(), given.begin(), given.end());
    return in_places(b_.add(is_stateful_ ? "If Tcond" : "StatelessIf Tcond", inputs,
                            {NamedValue::types_of("Tin", given),
                             NamedValue::types_of("Tout", results),
                             NamedValue::shapes_of("output_shapes", results),
                             {"then_branch", *functions[0]},
                             {"else_branch", *functions[1]},
                             {"_lower_using_switch_merge", true}}));
  }

  // It carries its outputs, among which is the count of passes; then the limit and the captures.
  // In front are an int32 count and limit, since TensorFlow's gradient looks for those there.
  Refs loop() const {
    const Ref limit = outer_.ref(node_.inputs[0]);
    Refs state;
    for (const std::size_t i : outputs_) {
      if (i <= taken()) {
        state.push_back(i < taken() ? outer_.ref(node_.inputs[i + 1]) : b_.integer(0, int64));
      } else {
        state.push_back(reserved_list(b_, flow_.reverse ? limit : b_.integer(0),
                                      outer_.state.lists.of(node_.outputs[i])));
      }
      state.back().shape = exported_shape(node_.outputs[i]);
    }
    state.push_back(limit);
    std::ranges::copy(captured(), std::back_inserter(state));
    const auto count_at =
        static_cast<std::size_t>(std::ranges::find(outputs_, taken()) - outputs_.begin());

    state.insert(state.begin(), {b_.integer(0), b_.integer(-1)});
    Function condition(outer_.state, "condition", state);
    const Refs given = without_lead(condition.arguments);
    Ref goes_on = condition.b.op("Less T", {given[count_at], given[outputs_.size()]});
    if (flow_.stops_early) {
      goes_on = condition.b.op("LogicalAnd", {goes_on, given[0]});
    }
    condition.finish(goes_on, {}, false);

    constexpr int usual_overlap = 10;
    return in_places(without_lead(b_.add(is_stateful_ ? "While" : "StatelessWhile", state,
                                         {NamedValue::types_of("T", state),
                                          NamedValue::shapes_of("output_shapes", state),
                                          {"cond", condition.definition},
                                          {"body", loop_body(state, count_at)},
                                          {"parallel_iterations", is_stateful_ ? 1 : usual_overlap},
                                          {"_lower_using_switch_merge", true}})));
  }

 private:
  static Refs without_lead(const Refs& carried) { return {carried.begin() + 2, carried.end()}; }

  std::size_t taken() const { return flow_.results.size(); }

  Refs captured() const {
    Refs refs;
    for (const std::size_t i : captures_) {
      refs.push_back(outer_.ref(node_.inputs[i]));
    }
    return refs;
  }

  // Gives the effects that the results must wait for.
  std::vector<const schema::NodeDef*> write_block(Function& function, const Flow::Block& block,
                                                  const Ref* captures,
                                                  FunctionRef<Ref()> position) const {
    for (std::size_t k = 0; k < captures_.size(); ++k) {
      const Tensor& argument = block.arguments[captures_[k]];
      if (!argument.defined()) {
        continue;
      }
      function.graph.bind(argument, flow_.by_element[captures_[k]]
                                        ? item_at(function.b, captures[k], position(), argument)
                                        : captures[k]);
    }
    for (const Tensor& input : node_.inputs) {
      if (const auto found = outer_.generators.find(body(input).id);
          found != outer_.generators.end()) {
        function.graph.generators.insert(*found);
      }
    }
    function.graph.inherited_device = node_.device;
    function.graph.write_needed(graph_of(block), roots_of(block, needs_.outputs), true);
    function.b.scope.clear();
    return std::exchange(function.b.after, {});
  }

  const schema::FunctionDef& loop_body(const Refs& state, std::size_t count_at) const {
    const Flow::Block& block = flow_.blocks[0];
    Function function(outer_.state, "body", state);
    Builder& b = function.b;
    Refs next = without_lead(function.arguments);
    const Ref passes = next[count_at];
    next[count_at] = b.op("AddV2 T", {passes, b.integer(1, int64)});
    const Ref position =
        flow_.reverse ? b.op("Sub T", {next[outputs_.size()], next[count_at]}) : passes;
    for (std::size_t k = 0; k < count_at; ++k) {
      function.graph.bind(block.arguments[outputs_[k] + 1], next[k]);
    }
    const auto effects = write_block(function, block, next.data() + outputs_.size() + 1,
                                     [&] { return Ref(position); });
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      if (k < count_at) {
        next[k] = function.graph.ref(block.results[outputs_[k]]);
      }
      if (k <= count_at) {
        continue;
      }
      const Ref& item = function.graph.ref(block.collected[outputs_[k] - block.first_list]);
      next[k] = flow_.reverse ? with_item(b, next[k], position, item)
                              : b.op("TensorListPushBack _ element_dtype", {next[k], item});
    }
    next.insert(next.begin(),
                {b.op("AddV2 T", {function.arguments[0], b.integer(1)}), function.arguments[1]});
    function.finish(next, effects, is_stateful_);
    return function.definition;
  }

  Refs in_places(const Refs& made) const {
    Refs all(node_.outputs.size());
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      all[outputs_[k]] = made[k];
    }
    return all;
  }

  GraphExport& outer_;
  Builder& b_;
  const Node& node_;
  const Flow& flow_;
  const Needs::OfFlow& needs_;
  bool is_stateful_;
  std::vector<std::size_t> outputs_;
  std::vector<std::size_t> captures_;
};

}  // namespace

Refs GraphExport::write_flow(const Node& node, const Flow& flow, const Needs::OfFlow& needs) {
  const Deeper deeper(state.flow_depth);
  if (state.flow_depth + state.rule_depth >= most_nesting) {
    fail(
        "cannot export \"{}\": branches and loops nest as deep as the limit of {}; to choose among "
        "many, use `cases`",
        node.name, most_nesting);
  }
  const FlowExport parts(*this, b_, node, flow, needs);
  return flow.is_loop ? parts.loop() : parts.branches();
}

}  // namespace reel::detail
