// Assignments to variables.
#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

// A scalar serves every element.
Value on_rows(const Op& op, const Primitive& primitive, Tensor updates) {
  if (known_rank(updates) == 0) {
    updates = broadcast_to(updates, joined({shape_of(op[1]), extents_of(current_value(op, 0), 1)}));
  }
  return updated(op, apply(primitive, {op.handle(0), op[1], updates}, AxisAttributes{0}));
}

Value at_coordinates(const Op& op, const Tensor& updates, Combine combine) {
  return updated(op, apply(assign_op, {op.handle(0), scattered_by(op, current_value(op, 0), op[1],
                                                                  updates, combine)}));
}

Values counted(const Op& op) {
  const Tensor before = current_value(op, 0);
  const Tensor step = checked(filled_like(before, 1), before < op.integer("limit"),
                              "the counter has reached its limit");
  return apply(assign_add_op, {op.handle(0), step}) - 1;
}

constexpr Rule update_table[] = {
    {"Assign AssignVariableOp",
     [](const Op& op) { return updated(op, apply(assign_op, {op.handle(0), op[1]})); }},
    {"AssignAdd AssignAddVariableOp",
     [](const Op& op) { return updated(op, apply(assign_add_op, {op.handle(0), op[1]})); }},
    {"AssignSub AssignSubVariableOp",
     [](const Op& op) { return updated(op, apply(assign_sub_op, {op.handle(0), op[1]})); }},
    {"ScatterUpdate ResourceScatterUpdate",
     [](const Op& op) { return on_rows(op, variable_scatter_op, op[2]); }},
    {"ScatterAdd ResourceScatterAdd",
     [](const Op& op) { return on_rows(op, variable_scatter_add_op, op[2]); }},
    {"ScatterSub ResourceScatterSub",
     [](const Op& op) { return on_rows(op, variable_scatter_add_op, -op[2]); }},
    {"ScatterMax ResourceScatterMax",
     [](const Op& op) { return on_rows(op, variable_scatter_max_op, op[2]); }},
    {"ScatterMin ResourceScatterMin",
     [](const Op& op) { return on_rows(op, variable_scatter_min_op, op[2]); }},
    {"ScatterNdUpdate ResourceScatterNdUpdate",
     [](const Op& op) { return at_coordinates(op, op[2], Combine::replace); }},
    {"ScatterNdAdd ResourceScatterNdAdd",
     [](const Op& op) { return at_coordinates(op, op[2], Combine::add); }},
    {"ScatterNdSub ResourceScatterNdSub",
     [](const Op& op) { return at_coordinates(op, -op[2], Combine::add); }},
    {"StridedSliceAssign ResourceStridedSliceAssign",
     [](const Op& op) {
       const auto [slice, numbers] = strided_slice_at(op, 1);
       return updated(op, apply(assign_slice_op, {op.handle(0), numbers, op[4]}, slice));
     }},
    {"CountUpTo ResourceCountUpTo", counted},
};

}  // namespace

std::span<const Rule> update_rules() { return update_table; }

}  // namespace reel::detail
