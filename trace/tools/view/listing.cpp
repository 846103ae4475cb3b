// Graphs and plans as text.
#include "trace/tools/view/listing.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ostream>

#include <reel/graph.hpp>

#include "core/op_attributes.hpp"
#include "core/slot.hpp"
#include "trace/plan/weights.hpp"
#include "trace/rewrite/passes.hpp"
#include "trace/tools/view/text.hpp"

namespace reel {
namespace detail {
namespace {

using Texts = std::vector<std::string>;

std::string short_name(const Tensor& tensor) {
  const std::string constant = inline_constant(tensor);
  return !constant.empty()          ? constant
         : body(tensor).output == 0 ? Operation(tensor).name()
                                    : tensor.name();
}

std::string line_for(const Operation& node) {
  Texts inputs;
  std::ranges::transform(node.inputs(), std::back_inserter(inputs), short_name);
  for (const Operation& earlier : node.control_inputs()) {
    inputs.push_back('^' + earlier.name());
  }
  Texts outputs;
  for (const Tensor& output : node.outputs()) {
    // A branch or a loop has a list for every intermediate.
    if (output.dtype() != DType::variant || node.outputs().size() == 1) {
      outputs.push_back(describe(output));
    }
  }
  const std::string attributes = attributes_text(node);
  return printable(
      fmt::format("{} = {}({}){}{}{}{}", node.name(), node.type(), fmt::join(inputs, ", "),
                  attributes.empty() ? "" : " {" + attributes + '}', outputs.empty() ? "" : ": ",
                  fmt::join(outputs, ", "), node.device().empty() ? "" : " on " + node.device()));
}

void list_nodes(const std::vector<Operation>& nodes, const std::string& indent, Texts& lines) {
  for (const Operation& node : nodes) {
    if (!inline_constant(node).empty()) {
      continue;
    }
    lines.push_back(indent + line_for(node));
    const auto bodies = node.bodies();
    for (std::size_t i = 0; i < bodies.size(); ++i) {
      lines.push_back(indent + (bodies.size() == 1 ? "  do:" : i == 0 ? "  then:" : "  else:"));
      list_nodes(bodies[i], indent + "    ", lines);
    }
  }
}

class PlanListing {
 public:
  explicit PlanListing(const Schedule& schedule) : schedule_(schedule) {}

  std::string text() && {
    std::size_t bytes = 0;
    for (const Schedule::Arena& arena : schedule_.arenas) {
      bytes += arena.bytes;
    }
    lines_.push_back(fmt::format("{} steps, in {} of planned memory", schedule_.steps.size(),
                                 readable_bytes(static_cast<double>(bytes))));
    for (const int feed : schedule_.feeds) {
      lines_.push_back(fmt::format("{} = feed: {}", name_of(feed), type_of(feed)));
    }
    for (const Schedule::Step& step : schedule_.steps) {
      add(step.instruction);
    }
    if (!weight_lines_.empty()) {
      lines_.emplace_back("computed only when the weights change:");
      std::ranges::move(weight_lines_, std::back_inserter(lines_));
    }
    Texts rules;
    for (const auto& [rule, count] : schedule_.rewrites) {
      rules.push_back(fmt::format("{} ({})", rule, count));
    }
    if (!rules.empty()) {
      lines_.push_back(fmt::format("rewrites: {}", fmt::join(rules, ", ")));
    }
    Texts results;
    for (const int fetch : schedule_.fetches) {
      if (fetch != Program::no_value) {
        results.push_back(name_of(fetch));
      }
    }
    return fmt::format("{}\nresults: {}", fmt::join(lines_, "\n"),
                       results.empty() ? "none" : fmt::to_string(fmt::join(results, ", ")));
  }

 private:
  std::string type_of(int value) const {
    const Tensor& layout = schedule_.values[value].layout;
    return describe(layout) + (layout.device() == cpu() ? "" : " on " + to_string(layout.device()));
  }

  std::string name_of(int index) {
    const Schedule::Value& value = schedule_.values[index];
    const Body& layout = body(value.layout);
    if (layout.slot) {
      return layout.slot->name;
    }
    if (value.storage == Schedule::Storage::view) {
      return fmt::format("{} as {}", name_of(value.owner), layout.shape);
    }
    if (value.storage == Schedule::Storage::constant) {
      return fits_in_line(value.layout) ? to_string(value.layout)
                                        : "constant " + describe(value.layout);
    }
    return fmt::format("%{}", numbers_.try_emplace(index, numbers_.size()).first->second);
  }

  void add(const Instruction& instruction) {
    Texts inputs;
    Texts outputs;
    Texts types;
    for (const int input : instruction.inputs) {
      inputs.push_back(name_of(input));
    }
    for (const int output : instruction.outputs) {
      outputs.push_back(name_of(output));
      types.push_back(type_of(output));
    }
    const bool of_weights = instruction.primitive == &weights_op;
    (of_weights ? weight_lines_ : lines_)
        .push_back(printable(fmt::format("{}{} = {}({}): {}  # {}", of_weights ? "  " : "",
                                         fmt::join(outputs, ", "), title_of(instruction),
                                         fmt::join(inputs, ", "), fmt::join(types, ", "),
                                         instruction.node->name)));
  }

  static std::string_view name_of(Opcode opcode) {
    const ListedPrimitive* listed = ListedPrimitive::first();
    while (listed->primitive.opcode != opcode) listed = listed->next;
    return listed->primitive.name;
  }

  // Its op, and in brackets those that it has taken in.
  static std::string title_of(const Instruction& instruction) {
    const std::string_view name = instruction.primitive->name;
    if (instruction.primitive == &weights_op) {
      return fmt::format("{}[{}]", name, fmt::join(ops_of_weights(instruction), ", "));
    }
    const ChainAttributes* epilogue = epilogue_of(instruction);
    const ChainAttributes* chain =
        epilogue != nullptr ? epilogue : instruction.attributes.get_if<ChainAttributes>();
    if (chain == nullptr) return std::string(name);
    std::vector<std::string_view> links;
    links.reserve(chain->links.size());
    for (const ChainAttributes::Link& link : chain->links) links.push_back(name_of(link.opcode));
    return fmt::format("{}[{}]", epilogue != nullptr ? name : "Fused", fmt::join(links, ", "));
  }

  const Schedule& schedule_;
  std::map<int, std::size_t> numbers_;
  Texts lines_;
  Texts weight_lines_;
};

}  // namespace

std::string listing_of(const Schedule& schedule) { return PlanListing(schedule).text(); }

}  // namespace detail

std::string to_string(const Graph& graph) {
  detail::Texts lines;
  detail::list_nodes(graph.operations(), "", lines);
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::ostream& operator<<(std::ostream& stream, const Graph& graph) {
  return stream << to_string(graph);
}

}  // namespace reel
