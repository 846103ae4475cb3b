// The primitives that read and change slots. Their handles come first among their inputs, and
// those that write return the new value of the first.
#pragma once

#include "core/primitive.hpp"
#include "core/slot.hpp"

namespace reel::detail {

// The slot's own tensor, which no update overwrites while the result lives. Users get an alias.
Tensor snapshot_of(const Tensor& handle);

extern const Primitive read_variable_op;
extern const Primitive is_initialized_op;
extern const Primitive assign_op;
extern const Primitive assign_slice_op;
extern const Primitive assign_add_op;
extern const Primitive assign_sub_op;

// These take the inputs of a scatter, with a handle for the tensor; one for each Combine.
extern const Primitive variable_scatter_op;
extern const Primitive variable_scatter_add_op;
extern const Primitive variable_scatter_max_op;
extern const Primitive variable_scatter_min_op;

// These take the inputs of the formulas in steps.hpp, with handles for the state.
extern const Primitive apply_descent_op;
extern const Primitive apply_adam_op;

// The kernel that makes an update in place, whose results are the first `states` variables. It
// takes their values before the update's other inputs, unless it only overwrites them.
struct UpdateFormula {
  const Primitive& update;
  const Primitive& step;
  std::size_t states = 1;
  bool reads_states = true;
  bool cannot_fail = false;  // on dense inputs, its kernel neither checks values nor takes memory
  bool takes_rows = false;   // it changes only the rows that its second input lists
};

// Null for any other primitive.
const UpdateFormula* formula_of(const Primitive& update);

// The next three need the slots to be locked. `arrays` are the variables' values, null if they have
// none, and then the other inputs.
bool fits_in_place(const UpdateFormula& formula, std::span<const Array* const> arrays);
void run_in_place(const UpdateFormula& formula, std::span<const Array* const> arrays,
                  Attributes attributes);
// A value of which no snapshot is alive is overwritten, and any other replaced.
void update_locked(const UpdateFormula& formula, Inputs inputs, Attributes attributes);

// The node that a graph's handle comes from.
extern const Primitive variable_handle_op;

// Does nothing, after the nodes that it is recorded after.
extern const Primitive no_op;

}  // namespace reel::detail
