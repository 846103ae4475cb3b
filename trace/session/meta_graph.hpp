// The one thing that sessions need of graph files.
#pragma once

#include <string>

#include <reel/saver.hpp>

namespace reel::detail {

// The contents of a checkpoint's ".meta" file. Defined in trace/formats/tensorflow/.
std::string meta_graph_bytes(const Graph& graph, const Saver& saver);

}  // namespace reel::detail
