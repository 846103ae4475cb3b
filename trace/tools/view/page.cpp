#include "trace/tools/view/page.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.hpp"
#include "page_template.hpp"
#include "trace/tools/view/graphviz.hpp"
#include "trace/tools/view/text.hpp"

namespace reel::detail {
namespace {

using PageData = nlohmann::json;

constexpr double points_per_inch = 72;

// For each scope, the edges between its members.
std::vector<std::vector<Outline::Edge>> edges_by_scope(const Outline& outline) {
  const auto from_root = [&](int box) {
    std::vector<int> path;
    for (; box >= 0; box = outline.boxes[box].parent) {
      path.insert(path.begin(), box);
    }
    return path;
  };
  std::vector<std::vector<Outline::Edge>> found(outline.boxes.size());
  for (const auto& [from, to] : outline.edges) {
    const std::vector<int> first = from_root(from);
    const std::vector<int> second = from_root(to);
    const auto [source, target] = std::ranges::mismatch(first, second);
    found[source[-1]].emplace_back(*source, *target);
  }
  return found;
}

// It holds no names: a box's size follows from the page's fixed-width type.
std::string layout_source(const Outline& outline) {
  const auto edges = edges_by_scope(outline);
  std::string source;
  for (std::size_t scope = 0; scope < edges.size(); ++scope) {
    if (!outline.boxes[scope].is_scope()) {
      continue;
    }
    source +=
        "digraph { pack=8; nodesep=0.2; ranksep=0.3; node [shape=box, fixedsize=true, label=\"\", "
        "height=0.55]; edge [dir=none];\n";
    for (const int member : outline.boxes[scope].members) {
      const Outline::Box& box = outline.boxes[member];
      const double width = 20 + std::max(7.9 * static_cast<double>(characters_in(box.title()) + 2),
                                         6.1 * static_cast<double>(characters_in(box.subtitle())));
      source += fmt::format("{} [width={:.2f}];\n", member, width / points_per_inch);
    }
    for (const auto& [from, to] : Outline::thinned(edges[scope])) {
      source += fmt::format("{} -> {};\n", from, to);
    }
    source += "}\n";
  }
  return source;
}

// From Graphviz's "plain" format, whose y runs upward.
void add_layout(const Outline& outline, const std::string& plain, PageData& boxes) {
  std::istringstream lines(plain);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    words.imbue(std::locale::classic());
    const auto next = [&](double scale = points_per_inch) {
      double number = 0;
      words >> number;
      return static_cast<int>(std::lround(number * scale));
    };
    std::string kind;
    words >> kind;
    if (kind == "node") {
      PageData& box = boxes.at(next(1));
      box["x"] = next();
      box["y"] = -next();
      box["width"] = next();
      box["height"] = next();
    } else if (kind == "edge") {
      const int from = next(1);
      const int to = next(1);
      PageData points = PageData::array();
      for (int count = next(1); count > 0; --count) {
        points.push_back({next(), -next()});
      }
      boxes[outline.boxes.at(from).parent]["edges"].push_back({from, to, points});
    }
  }
}

}  // namespace

std::string page_of(const Outline& outline) {
  PageData boxes = PageData::array();
  for (const Outline::Box& box : outline.boxes) {
    PageData details = PageData::array();
    for (const auto& [key, text] : box.details) {
      details.push_back(PageData::array({key, text}));
    }
    if (box.seconds > 0) {
      details.push_back(PageData::array({"time", readable_seconds(box.seconds)}));
    }
    boxes.push_back({{"name", box.name},
                     {"title", box.title()},
                     {"subtitle", box.subtitle()},
                     {"parent", box.parent},
                     {"members", box.members},
                     {"details", details},
                     {"seconds", box.seconds},
                     {"state", box.is_state},
                     {"open", box.is_open},
                     {"edges", PageData::array()}});
  }
  add_layout(outline, run_dot(layout_source(outline), "plain"), boxes);

  // With no "<" in it, the data cannot end its element.
  std::string data;
  for (const char letter : boxes.dump()) {
    data += letter == '<' ? "\\u003c" : std::string(1, letter);
  }
  constexpr std::string_view mark = "@BOXES@";
  std::string page = page_template;
  return page.replace(page.find(mark), mark.size(), data);
}

}  // namespace reel::detail
