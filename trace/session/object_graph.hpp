// What saving and restoring by objects share.
#pragma once

#include <map>

#include <reel/checkpoint.hpp>
#include <reel/session.hpp>

#include "io/schema/reel_checkpoint.pb.h"
#include "state/tracked_object.hpp"

namespace reel::detail {

inline constexpr char object_graph_key[] = "_CHECKPOINTABLE_OBJECT_GRAPH";
inline constexpr char value_attribute[] = "VARIABLE_VALUE";

// Files of arrays have no strings, so they hold the serialized objects as uint8.
Tensor object_graph_entry(const std::string& objects, const std::filesystem::path& prefix);
// Nothing if the checkpoint was saved by names.
std::optional<std::string> object_graph_in(const CheckpointReader& reader);

// All that can be reached from a root.
struct ObjectListing {
  explicit ObjectListing(const TrackedObject& root);

  schema::ObjectGraph graph;
  std::map<std::string, Variable> variables;  // by key
  std::vector<const TrackedObject*> objects;  // by number in `graph`; null for a variable
};

// What a resumed run has not made yet belongs in its next checkpoint. So this adds the objects and
// values that still wait, from restores of the same series as `prefix`.
void add_unclaimed(ObjectListing& listing, std::map<std::string, Tensor>& values,
                   const Session* session, const std::filesystem::path& prefix);

}  // namespace reel::detail
