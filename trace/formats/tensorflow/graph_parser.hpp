// Telling the kinds of graph file apart, and parsing them.
#pragma once

#include <string>
#include <vector>

#include "io/file.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"

namespace reel::detail {

// Takes a GraphDef, a MetaGraphDef or a SavedModel, binary or text, and tells whether it was the
// last. Anything else is DataLoss.
bool parse_graph(std::string_view contents, const std::vector<std::string>& tags,
                 StoredGraph& into);

// The same for a file. A large one is read only if it has the outline of a graph.
bool parse_graph(const File& file, const std::vector<std::string>& tags, StoredGraph& into);

// A message of a graph file, as text. A field that TensorFlow does not have is DataLoss.
void parse_graph_text(const std::string& text, google::protobuf::Message& message);

}  // namespace reel::detail
