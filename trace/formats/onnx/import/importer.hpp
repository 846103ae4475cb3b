#pragma once

#include <reel/graph_file.hpp>

namespace reel::detail::onnx {

class StoredModel;

// Adds a model to the graph that is being recorded, under the current name scope.
ImportedGraph import_model(const std::shared_ptr<const StoredModel>& model,
                           const ImportOptions& options);

}  // namespace reel::detail::onnx
