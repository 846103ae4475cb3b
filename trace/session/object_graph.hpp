// What saving and restoring by objects share.
#pragma once

#include <map>

#include "io/schema/reel_checkpoint.pb.h"
#include "state/tracked_object.hpp"

namespace reel::detail {

inline constexpr char object_graph_key[] = "_CHECKPOINTABLE_OBJECT_GRAPH";
inline constexpr char value_attribute[] = "VARIABLE_VALUE";

// All that can be reached from a root.
struct ObjectListing {
  explicit ObjectListing(const TrackedObject& root);

  schema::ObjectGraph graph;
  std::map<std::string, Variable> variables;  // by key
};

}  // namespace reel::detail
