#include "trace/tools/view/outline.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "core/body.hpp"
#include "trace/tools/view/text.hpp"

namespace reel::detail {
namespace {

constexpr std::size_t readable_boxes = 40;

class OutlineBuilder {
 public:
  OutlineBuilder(Outline& outline, const std::optional<Profile>& profile)
      : boxes_(outline.boxes), edges_(outline.edges) {
    boxes_.push_back({.name = "", .is_open = true});
    for (const Cost& cost : profile ? profile->by_node : std::vector<Cost>()) {
      costs_.emplace(cost.name, cost);
    }
  }

  // The nodes of a body lie in a scope beside their branch or loop.
  void add_nodes(const std::vector<Operation>& nodes, const std::string& body_scope = "") {
    std::map<int, int> box_of;
    for (const Operation& node : nodes) {
      if (!inline_constant(node).empty()) {
        continue;
      }
      const std::string name = node.name();
      const std::string path =
          body_scope.empty() ? name : body_scope + name.substr(name.rfind('/') + 1);
      box_of.emplace(Access::node(node).index, add_node(node, path));
      const auto bodies = node.bodies();
      for (std::size_t i = 0; i < bodies.size(); ++i) {
        add_nodes(bodies[i], path + (bodies.size() == 1 ? "/do/" : i == 0 ? "/then/" : "/else/"));
      }
    }
    for (const Operation& node : nodes) {
      std::vector<Operation> earlier = node.control_inputs();
      // A random generator that layers share would look like a connection between them.
      std::ranges::copy_if(node.inputs(), std::back_inserter(earlier), [](const Tensor& input) {
        return !body(input).slot || Operation(input).variable().defined();
      });
      for (const Operation& source : earlier) {
        const auto from = box_of.find(Access::node(source).index);
        const auto to = box_of.find(Access::node(node).index);
        if (from != box_of.end() && to != box_of.end()) {
          edges_.emplace_back(from->second, to->second);
        }
      }
    }
  }

  // A node that has the name of a scope, as a variable does, lies inside it.
  void finish() {
    for (const auto& [box, path] : paths_) {
      const std::size_t slash = path.rfind('/');
      const auto own = scopes_.find(path);
      adopt(own != scopes_.end()         ? own->second
            : slash == std::string::npos ? 0
                                         : scopes_.at(path.substr(0, slash)),
            box);
    }
    for (std::size_t scope = 0; scope < boxes_.size(); ++scope) {
      std::ranges::sort(boxes_[scope].members);
      cut_up(static_cast<int>(scope));
    }
    for (const auto& [box, path] : paths_) {
      for (int scope = boxes_[box].parent; scope >= 0; scope = boxes_[scope].parent) {
        Outline::Box& around = boxes_[scope];
        ++around.nodes;
        around.is_state =
            around.is_state || (boxes_[box].is_state && around.name == boxes_[box].name);
        around.seconds += boxes_[box].seconds;
      }
    }
    note_results();
  }

 private:
  int add_box(Outline::Box box) {
    boxes_.push_back(std::move(box));
    return static_cast<int>(boxes_.size()) - 1;
  }

  void adopt(int scope, int member) {
    boxes_[member].parent = scope;
    boxes_[scope].members.push_back(member);
  }

  void add_scopes_of(const std::string& path) {
    int outer = 0;
    for (std::size_t start = 0, end = 0; (end = path.find('/', start)) != std::string::npos;
         start = end + 1) {
      const auto [scope, is_new] =
          scopes_.try_emplace(path.substr(0, end), static_cast<int>(boxes_.size()));
      if (is_new) {
        adopt(outer, add_box({.name = printable(scope->first),
                              .label = printable(path.substr(start, end - start))}));
      }
      outer = scope->second;
    }
  }

  int add_node(const Operation& node, const std::string& path) {
    add_scopes_of(path);
    Outline::Box box{.name = printable(node.name()),
                     .label = printable(path.substr(path.rfind('/') + 1)),
                     .type = printable(node.type())};
    const auto detail = [&](const char* key, const std::string& text) {
      if (!text.empty()) {
        box.details.emplace_back(key, printable(text));
      }
    };
    detail("op", node.type());
    for (const Tensor& input : node.inputs()) {
      const std::string constant = inline_constant(input);
      detail("input",
             constant.empty() ? fmt::format("{} {}", input.name(), describe(input)) : constant);
    }
    for (const Operation& earlier : node.control_inputs()) {
      detail("after", earlier.name());
    }
    for (const Tensor& output : node.outputs()) {
      detail("output", output.dtype() == DType::variant ? "" : describe(output));
      box.result = box.result.empty() ? describe(output) : box.result;
      box.is_state = body(output).slot != nullptr;
    }
    detail("attributes", attributes_text(node));
    detail("device", node.device());
    if (const auto cost = costs_.extract(node.name())) {
      box.seconds = cost.mapped().seconds;
      detail("calls", std::to_string(cost.mapped().calls));
    }
    return paths_.emplace_back(add_box(std::move(box)), path).first;
  }

  // A scope of hundreds would be slow to lay out, and no use to read.
  void cut_up(int scope) {
    while (boxes_[scope].members.size() > 2 * readable_boxes) {
      const std::vector<int> members = std::exchange(boxes_[scope].members, {});
      for (std::size_t first = 0; first < members.size(); first += readable_boxes) {
        const std::span some =
            std::span(members).subspan(first, std::min(readable_boxes, members.size() - first));
        const std::string label = fmt::format("{} to {}", shortened(boxes_[some.front()].label, 14),
                                              shortened(boxes_[some.back()].label, 14));
        const int part = add_box({.name = label, .label = label});
        adopt(scope, part);
        std::ranges::for_each(some, [&](int member) { adopt(part, member); });
      }
    }
  }

  // A scope shows the shape of what first leaves it, which is seldom for a gradient or a saver.
  void note_results() {
    std::ranges::sort(edges_, {},
                      [](const Outline::Edge& edge) { return std::pair(edge.second, edge.first); });
    for (const auto& [from, to] : edges_) {
      std::vector<int> around_target;
      for (int scope = to; scope >= 0; scope = boxes_[scope].parent) {
        around_target.push_back(scope);
      }
      for (int scope = boxes_[from].parent; std::ranges::count(around_target, scope) == 0;
           scope = boxes_[scope].parent) {
        if (boxes_[scope].result.empty() && (boxes_[scope].is_state || !boxes_[from].is_state)) {
          boxes_[scope].result = boxes_[from].result;
        }
      }
    }
  }

  std::vector<Outline::Box>& boxes_;
  std::vector<Outline::Edge>& edges_;
  std::unordered_map<std::string, Cost> costs_;
  std::unordered_map<std::string, int> scopes_;
  std::vector<std::pair<int, std::string>> paths_;  // of the nodes
};

// A scope of scopes is a model or a block, and one of only nodes and variables is a layer.
bool is_block(const std::vector<Outline::Box>& boxes, int index) {
  return !boxes[index].is_state && std::ranges::any_of(boxes[index].members, [&](int member) {
    return boxes[member].is_scope() && !boxes[member].is_state;
  });
}

// Below the first level, blocks are unfolded all or none, so that like ones look alike.
void open_scopes(std::vector<Outline::Box>& boxes, std::optional<int> depth) {
  std::vector<int> level = boxes[0].members;
  std::size_t shown = level.size();
  for (int opened = 0; !level.empty() && opened < depth.value_or(INT_MAX); ++opened) {
    std::vector<int> chosen;
    for (const int index : level) {
      const bool may_open = depth || level.size() == 1 || is_block(boxes, index);
      if (!boxes[index].is_scope() || !may_open) {
        continue;
      }
      if (const std::size_t more = shown + boxes[index].members.size() - 1;
          depth || more <= readable_boxes) {
        chosen.push_back(index);
        shown = more;
      } else if (opened > 0) {
        return;
      }
    }
    level.clear();
    for (const int index : chosen) {
      boxes[index].is_open = true;
      std::ranges::copy(boxes[index].members, std::back_inserter(level));
    }
  }
}

}  // namespace

std::string Outline::Box::title() const { return shortened(label, 36); }

std::string Outline::Box::subtitle() const {
  std::vector<std::string> parts{is_scope() ? fmt::format("{} node{}", nodes, nodes == 1 ? "" : "s")
                                 : label.starts_with(type) ? ""
                                                           : shortened(type, 24),
                                 shortened(result, 32),
                                 seconds > 0 ? readable_seconds(seconds) : ""};
  std::erase(parts, "");
  return fmt::to_string(fmt::join(parts, ", "));
}

std::vector<Outline::Edge> Outline::thinned(std::vector<Edge> edges) {
  constexpr int most = 8;
  std::erase_if(edges, [](const Edge& edge) { return edge.first == edge.second; });
  std::ranges::sort(edges);
  edges.erase(std::ranges::unique(edges).begin(), edges.end());
  std::map<int, int> leaving;
  std::map<int, int> entering;
  for (const auto& [from, to] : edges) {
    ++leaving[from];
    ++entering[to];
  }
  std::erase_if(edges, [&](const Edge& edge) {
    return leaving[edge.first] > most || entering[edge.second] > most;
  });
  return edges;
}

Outline::Outline(const Graph& graph, const PictureOptions& options) {
  OutlineBuilder builder(*this, options.profile);
  builder.add_nodes(graph.operations());
  builder.finish();
  open_scopes(boxes, options.depth);
}

}  // namespace reel::detail
