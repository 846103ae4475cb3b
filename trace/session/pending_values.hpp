// The values of a checkpoint that wait for state which is made after the restore.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include <reel/saver.hpp>

#include "state/registry.hpp"

namespace reel::detail {

struct LateRestore {
  CheckpointReader reader;
  // By the names of the state that they are for.
  std::map<std::string, std::string> keys;
  // Null unless the values are a session's, in which case they wait only while it is open.
  const Session* session = nullptr;
  bool has_set_any = false;  // weight
  bool with_random_state = false;
  // Sets a variable from a key in another way than by assigning it.
  std::function<void(const std::string&, const Variable&)> set{};
  // With `set`: whether a weight of this name must have a value that fits.
  std::function<bool(const std::string&)> covers{};
  std::set<std::string> replaced{};  // the names of the variables that it has set already
  bool is_for_other_model = false;   // the checkpoint lacks some weight
};

// Has `registry` give each value to the first variable or generator that is made under its name.
// What earlier restores left waiting for the same state, or for the weights that `restore` has, is
// dropped.
void wait_for_state(Registry& registry, const LateRestore& restore);

// What a resumed run has not claimed yet belongs in its next checkpoint. So these are the values
// that still wait, from a restore of the same model, or of the same series as `prefix`.
std::map<std::string, Tensor> unclaimed_values(Registry& registry, const Session* session,
                                               const std::filesystem::path& prefix);

}  // namespace reel::detail
