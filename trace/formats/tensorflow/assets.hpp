// The files that a SavedModel carries, such as vocabularies. In a graph each is a string that holds
// the file's path.
#pragma once

#include <map>

#include "trace/formats/tensorflow/stored_graph.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// The collection of those strings.
inline constexpr char assets_key[] = "saved_model_assets";

// The paths, by the names of their nodes. Only a file that came from a SavedModel has any.
std::map<std::string, std::string> assets_of(const StoredGraph& file);

// Copies the assets of the default graph into the SavedModel at `folder`, and lists them in its
// export.
void save_assets(const std::filesystem::path& folder, schema::MetaGraphDef& exported);

}  // namespace reel::detail
