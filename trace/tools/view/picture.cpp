#include <reel/picture.hpp>

#include "base/fail.hpp"
#include "io/file.hpp"
#include "trace/tools/view/graphviz.hpp"
#include "trace/tools/view/page.hpp"

namespace reel {
namespace detail {
namespace {

void write_members(const Outline& outline, int scope, int shown_as, std::vector<int>& shown,
                   std::string& text) {
  for (const int member : outline.boxes[scope].members) {
    const Outline::Box& box = outline.boxes[member];
    const bool is_cluster = shown_as < 0 && box.is_open;
    shown[member] = shown_as < 0 && !is_cluster ? member : shown_as;
    if (is_cluster) {
      text += fmt::format("subgraph cluster_{} {{\nlabel={};\n", member, dot_string(box.title()));
    } else if (shown_as < 0) {
      text += fmt::format("{} [label={}, style=\"{}\", fillcolor=\"{}\"];\n", member,
                          dot_string(box.title() + '\n' + box.subtitle()),
                          box.is_scope() ? "filled,rounded" : "filled",
                          box.is_state     ? "#fdf1cf"
                          : box.is_scope() ? "#dce9f7"
                                           : "white");
    }
    write_members(outline, member, shown[member], shown, text);
    text += is_cluster ? "}\n" : "";
  }
}

std::string dot_of(const Outline& outline) {
  std::string text = R"(digraph reel {
graph [fontname=Helvetica, fontsize=12, labeljust=l, style=rounded, color="#4a78a8", nodesep=0.2, ranksep=0.3, pack=8];
node [shape=box, fontname=Helvetica, fontsize=11, color="#7b8794"];
edge [color="#7b8794", arrowsize=0.7];
)";
  std::vector<int> shown(outline.boxes.size());
  write_members(outline, 0, -1, shown, text);
  std::vector<Outline::Edge> edges;
  edges.reserve(outline.edges.size());
  for (const auto& [from, to] : outline.edges) {
    edges.emplace_back(shown[from], shown[to]);
  }
  for (const auto& [from, to] : Outline::thinned(edges)) {
    text += fmt::format("{} -> {};\n", from, to);
  }
  return text + "}\n";
}

}  // namespace
}  // namespace detail

void save_picture(const std::filesystem::path& path, const Graph& graph,
                  const PictureOptions& options) {
  using namespace detail;
  const std::string ending = path.extension();
  if (ending != ".dot" && ending != ".svg" && ending != ".html") {
    fail("save_picture: {} must end in .svg, .html or .dot", path.string());
  }
  if (options.depth.value_or(0) < 0) {
    fail("save_picture: the depth cannot be negative");
  }
  const Outline outline(graph, options);
  replace_file(path, ending == ".html"  ? page_of(outline)
                     : ending == ".dot" ? dot_of(outline)
                                        : run_dot(dot_of(outline), "svg"));
}

}  // namespace reel
