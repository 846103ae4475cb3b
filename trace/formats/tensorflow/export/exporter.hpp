// Exports that are written with a checkpoint.
#pragma once

#include <reel/graph_file.hpp>

namespace reel::detail {

enum class Checkpoint : bool { none, beside };

// Beside a checkpoint, the file holds no weights of its saver's variables: an initializer that
// needs a large constant does nothing.
GraphFile export_graph(const Graph& graph, const ExportOptions& options, Checkpoint checkpoint);

}  // namespace reel::detail
