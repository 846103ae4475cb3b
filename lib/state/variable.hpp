#pragma once

#include <optional>
#include <string>
#include <vector>

#include <reel/init.hpp>
#include <reel/variable.hpp>

#include "core/slot.hpp"

namespace reel::detail {

struct VariableRecipe {
  std::string name;  // in full; it is numbered if it is taken
  Spec spec;
  Initializer initializer;
  bool trainable = true;
  std::optional<std::vector<std::string>> collections{};
  bool shared = false;  // made by get_variable
};

// Makes a variable in the current graph or store. Inside a traced function it is made at once,
// outside the trace.
Variable make_variable(const VariableRecipe& recipe);

// The global variables, and in a thread's own store the directly constructed ones that still live.
std::vector<Variable> variables_to_save();

// Throws for an undefined variable.
const Tensor& handle_of(const Variable& variable);

// The name without ":0", which is its key in a checkpoint.
const std::string& key_of(const Variable& variable);

}  // namespace reel::detail
