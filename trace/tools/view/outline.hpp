// A graph as a tree of boxes: its scopes, and the nodes in them. All its text is printable.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <reel/picture.hpp>

namespace reel::detail {

struct Outline {
  struct Box {
    bool is_scope() const { return !members.empty(); }
    // The two lines of text on it.
    std::string title() const;
    std::string subtitle() const;

    std::string name;  // in full
    int parent = -1;
    std::vector<int> members{};
    std::string label{};
    std::string type{};
    std::string result{};  // its first output, or the last that leaves a scope
    std::vector<std::pair<std::string, std::string>> details{};
    int nodes = 0;
    double seconds = 0;
    bool is_state = false;
    bool is_open = false;
  };

  using Edge = std::pair<int, int>;

  // Each edge once. Those of a box that has very many are left out, as they would hide the rest.
  static std::vector<Edge> thinned(std::vector<Edge> edges);

  Outline(const Graph& graph, const PictureOptions& options);

  std::vector<Box> boxes;   // the root first
  std::vector<Edge> edges;  // between nodes
};

}  // namespace reel::detail
