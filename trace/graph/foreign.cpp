#include "trace/graph/foreign.hpp"

#include <map>

namespace reel::detail {
namespace {

using NodesByType = std::map<std::string_view, std::string>;

void find_foreign(const GraphState& graph, const Needs& needs, NodesByType& found) {
  for (const int index : needs.nodes) {
    const Node& node = graph.node(index);
    if (const auto* foreign = node.attributes.get_if<ForeignAttributes>()) {
      found.try_emplace(foreign->type,
                        fmt::format("node \"{}\"{}{}", node.name,
                                    foreign->reason.empty() ? "" : ": ", foreign->reason));
    }
    const Flow* flow = flow_in(node.attributes);
    for (std::size_t k = 0; flow != nullptr && k < flow->blocks.size(); ++k) {
      const GraphState& inner = graph_of(flow->blocks[k]);
      find_foreign(inner, inner.needed_by(roots_of(flow->blocks[k], needs.flows.at(index).outputs)),
                   found);
    }
  }
}

[[noreturn]] void fail_unsupported(Attributes attributes) {
  fail<Unimplemented>("the op {} is unsupported", attributes.as<ForeignAttributes>().type);
}

}  // namespace

// It counts as a read, so that it may take a variable and is never folded.
REEL_PRIMITIVE(foreign_op){
    .name = "Foreign",
    .function = "",
    .infer = [](Inputs, Attributes attributes,
                Specs& out) { out = attributes.as<ForeignAttributes>().outputs; },
    .gradient = [](Backward& b) { fail_unsupported(b.attributes); },
    .run = [](Inputs, Attributes attributes) -> Tensors { fail_unsupported(attributes); },
    .effect = Effect::reads,
};

void require_runnable(const GraphState& graph, const Needs& needs) {
  NodesByType found;
  find_foreign(graph, needs, found);
  if (found.empty()) return;
  std::string listed;
  for (const auto& [type, node] : found) {
    listed += fmt::format("{}{} ({})", listed.empty() ? "" : ", ", type, node);
  }
  fail<Unimplemented>(
      "the run needs unsupported ops: {}; feed their results, or what is computed from them",
      listed);
}

}  // namespace reel::detail
