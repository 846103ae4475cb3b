#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <reel/variable_scope.hpp>

#include "base/function_ref.hpp"
#include "core/slot.hpp"
#include "state/unnamed.hpp"

namespace reel::detail {

class Registry;

// Where a part lies in a partitioned variable.
struct PartOf {
  std::string name;
  Shape shape;
  int axis;
  std::int64_t first;  // along the axis
};

// What savers need to know of the state of an optimizer or a moving average.
struct OptimizerState {
  std::string optimizer{};       // its kind
  int number = 0;                // how many of that kind its store had constructed before
  std::string role;              // such as "beta1_power", or "w:m"
  const Slot* weight = nullptr;  // whose slot it is, if any; only compared
  // Its value when training starts from these weights, which are undefined if it is not a slot.
  std::function<Tensor(const Tensor& weights)> start;
  std::string restored_key{};  // set if it took a waiting value of another name than its own
};

struct VariableSlot : Slot {
  using Slot::Slot;

  std::size_t asked_length = 0;  // of its name, before any number was added
  Operation initializer;
  Constraint constraint;
  std::shared_ptr<const PartOf> part_of;  // null for a whole variable
  std::weak_ptr<Registry> home;
  std::shared_ptr<UnnamedMaker> unnamed_maker;  // null unless an unnamed layer made it
  // These two are as in VariableRecipe.
  std::shared_ptr<OptimizerState> of_optimizer;
  std::function<Tensor()> if_unsaved;
  Variable row_list;  // of a sum; a restore of only the sum gives it its `if_unsaved`

  // Set for a computed or partitioned variable, whose slot never has a value.
  std::function<Tensor()> compute;
  std::function<Tensor(const Tensor& indices)> compute_rows;  // if it need not compute them all
  std::vector<Variable> parts;
  Tensor first_read;  // in a graph, for sessions to fetch
};

struct VariableRecipe {
  std::string name;  // in full; it is numbered if it is taken
  Spec spec;
  Initializer initializer;
  bool trainable = true;
  std::optional<std::vector<std::string>> collections{};
  bool shared = false;  // made by get_variable
  Constraint constraint{};
  Variable beside{};  // in a graph, it takes the device of this one
  // If set, its name is not the user's choice, so a saver numbers it if another has the same.
  std::shared_ptr<OptimizerState> of_optimizer{};
  std::function<Tensor()> if_unsaved{};  // its value after a restore from a file that lacks it
};

// While it lives, it is told of each real variable that `get_variable` makes or finds on this
// thread.
class VariableListener {
 public:
  explicit VariableListener(std::function<void(const Variable&)> hear);
  VariableListener(const VariableListener&) = delete;
  VariableListener& operator=(const VariableListener&) = delete;
  ~VariableListener();

  static void tell_all(const Variable& variable);

 private:
  std::function<void(const Variable&)> hear_;
  const VariableListener* outer_;
};

// Makes a variable in the current graph or store. Inside a traced function it is made at once,
// outside the trace.
Variable make_variable(const VariableRecipe& recipe);

// Takes a variable that was made in vain out of the current graph or store, so that another attempt
// gets its name. A node that was recorded stays, and keeps the name.
void withdraw(const Variable& variable) noexcept;

// Runs the rest of a variable's making, and withdraws it if that throws.
void finish_making(const Variable& variable, FunctionRef<void()> finish);

Variable make_partitioned(const VariableRecipe& recipe, const Partitioner& partitioner);

// The variable that these parts, in any order, make up. Throws if one is missing.
Variable join_parts(std::vector<Variable> parts);

// Runs `update` on each part and its share of `value`, and gives the whole new value.
Tensor update_parts(const Variable& whole, const Tensor& value,
                    const std::function<Tensor(const Variable&, const Tensor&)>& update);

// The initializer for the variable `name`, with the current graph's or store's seed.
Initializer seeded_for(std::string_view name, const Initializer& initializer);

// A variable like `original` in the current graph or store, with no value and in no collection.
Variable blank_twin(const Variable& original, const std::string& name);

// What items become in another graph or store. One that comes out undefined is left out.
struct ItemCopier {
  std::function<Variable(const Variable&)> variable;
  std::function<Tensor(const Tensor&)> tensor = [](const Tensor& same) { return same; };
  std::function<Operation(const Operation&)> operation = [](const Operation& same) { return same; };
};

// Adds the collections and the shared variables of `source` to the current graph or store.
void copy_collections(const Registry& source, const std::string& prefix, const ItemCopier& copier);

// The global variables, and in a thread's own store the directly constructed ones that still live.
std::vector<Variable> variables_to_save();

// Throws for an undefined variable.
VariableSlot& state_of(const Variable& variable);

// Throws for a computed one too.
const Tensor& handle_of(const Variable& variable);

// Undefined if the handle is not a variable's.
Variable variable_of(const Tensor& handle);

// The name without ":0", which is its key in a checkpoint.
const std::string& key_of(const Variable& variable);

}  // namespace reel::detail
