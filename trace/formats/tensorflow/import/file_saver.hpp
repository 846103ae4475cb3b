// The saver that a MetaGraphDef spells out in nodes.
#pragma once

#include "trace/formats/tensorflow/import/import_state.hpp"

namespace reel::detail {

// What the restore op puts in a variable.
struct RestoredKey {
  int variable;  // its vertex
  std::string key;
  std::string part;  // such as "10 4 0,5:-": the whole shape, and a start and length for each axis
};

// Nothing if there is no saver, or it is not of a form that is known.
std::vector<RestoredKey> restored_keys(const ImportState& state, Dataflow& flow);

// Marks the saver's own nodes, whose work a Saver does.
void drop_saver_nodes(const schema::SaverDef& saver, Dataflow& flow);

// Reads such a `part`: the whole shape, and where the part starts.
std::pair<Shape, Dims> parse_part(std::string_view part);

}  // namespace reel::detail
