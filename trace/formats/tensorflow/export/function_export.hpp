// A function of the export's library, while it is written.
#pragma once

#include "trace/formats/tensorflow/export/graph_export.hpp"

namespace reel::detail {

struct Function {
  // It takes tensors like `like`.
  Function(ExportState& state, std::string_view role, const Refs& like);

  // The results wait for `effects`.
  void finish(const Refs& results, const std::vector<const schema::NodeDef*>& effects,
              bool is_stateful);

  schema::FunctionDef& definition;
  Builder b;
  GraphExport graph;
  Refs arguments;
};

}  // namespace reel::detail
