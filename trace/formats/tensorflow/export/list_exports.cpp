// Lists become tensor lists, which are given no shape for their items.
#include "core/list.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/tensorflow/export/graph_export.hpp"

namespace reel::detail {
namespace {

Ref sizes_for(Builder& b, const Shape& shape) {
  return shape.has_rank() ? b.constant(cast(Sizes(shape).tensor(), int32)) : b.integer(-1);
}

Ref length_of(Builder& b, const Ref& list) { return b.op("TensorListLength", list); }

Ref lengthened(Builder& b, const Ref& list, const Ref& size) {
  return b.op("TensorListResize", {list, b.op("Maximum T", {length_of(b, list), size})});
}

Ref reaching(Builder& b, const Ref& list, const Ref& index) {
  return lengthened(b, list, b.op("AddV2 T", {b.cast(index, int32), b.integer(1)}));
}

Ref sum_of_lists(Builder& b, const Ref& first, const Ref& second) {
  return b.op(
      "AddN T",
      {lengthened(b, first, length_of(b, second)), lengthened(b, second, length_of(b, first))},
      {{"N", 2}});
}

Ref hint_for(const Exported& x) {
  const auto& [dtype, shape] = x.attributes<ItemAttributes>();
  return dtype == DType::variant                      ? x.b.integer(-1)
         : shape.is_known() || x.input(2).rank() == 0 ? sizes_for(x.b, shape)
                                                      : x.b.cast(x.in[2], int32);
}

// TensorFlow needs a whole shape to stack no items, and reel takes what is unknown for 0.
Ref shape_for_rows(const Exported& x, const Ref& count, const Ref& sizes) {
  if (x.output().rank() == unknown || sizes.shape.rank() == 0) return sizes;
  const Ref zero = x.b.integer(0);
  return x.b.op("SelectV2 _ T",
                {x.b.op("Equal T", {count, zero}), x.b.op("Maximum T", {sizes, zero}), sizes});
}

// With sizes, a missing item is zeros, even past the end.
Refs read_item(const Exported& x) {
  if (x.in.size() == 2) return item_at(x.b, x.in[0], x.in[1], x.output());
  const Ref list = reaching(x.b, x.in[0], x.in[1]);
  if (x.output().dtype() == DType::variant) {
    fail<Unimplemented>("a second derivative through a list of lists");
  }
  return x.b.op("TensorListGetItem", {list, x.b.cast(x.in[1], int32), x.b.cast(x.in[2], int32)},
                {{"element_dtype", x.output().dtype()}});
}

Refs stacked_items(const Exported& x) {
  Refs inputs{x.in[0], Ref()};
  if (x.in.size() == 1) {
    inputs[1] = shape_for_rows(x, length_of(x.b, x.in[0]),
                               sizes_for(x.b, without_first(lasting_shape(x.output()))));
  } else {
    inputs = x.in_ops(x.in[1], [](const Tensors& in) {
      return Tensors{cast(in[0](0), int32), cast(in[0](Slice{1}), int32)};
    });
    inputs[0] = x.b.op("TensorListResize", {x.in[0], inputs[0]});
  }
  return x.b.op("TensorListStack", inputs, {{"element_dtype", x.output().dtype()}});
}

// Rows that add up are written only to an empty list, so only repeats among them need summing.
Refs scattered_items(const Exported& x) {
  Ref indices = x.b.cast(x.in[1], int32);
  Ref rows = x.in[2];
  if (x.attributes<Writing>().repeat == Repeat::adds) {
    const Refs distinct = x.b.add("Unique T", indices);
    indices = distinct[0];
    rows = x.b.op("UnsortedSegmentSum T Tindices", {rows, distinct[1], x.b.op("Size T", indices)});
  }
  // Left to grow the list itself, TensorFlow fills the gaps with empty vectors.
  const Ref list = reaching(x.b, x.in[0], x.b.op("Max T Tidx", {indices, x.b.integer(0)}));
  return x.b.op("TensorListScatterIntoExistingList _ element_dtype", {list, rows, indices});
}

constexpr ExportRule list_export_table[] = {
    {list_reserve_op,
     [](const Exported& x) {
       return reserved_list(x.b, x.in[0], x.graph.state.lists.of(x.output()));
     }},
    {list_length_op, [](const Exported& x) { return x.b.cast(length_of(x.b, x.in[0]), int64); }},
    {list_resize_op,
     [](const Exported& x) {
       return x.b.op("TensorListResize", {x.in[0], x.b.cast(x.in[1], int32)});
     }},
    {list_set_op,
     [](const Exported& x) {
       return with_item(x.b,
                        x.attributes<Writing>().growth == Growth::grows
                            ? reaching(x.b, x.in[0], x.in[1])
                            : x.in[0],
                        x.in[1], x.in[2]);
     }},
    {list_get_op, read_item},
    {item_or_zeros_op,
     [](const Exported& x) {
       return x.b.op("TensorListGetItem", {x.in[0], x.b.cast(x.in[1], int32), hint_for(x)},
                     {{"element_dtype", x.output().dtype()}});
     }},
    {list_unstack_op,
     [](const Exported& x) {
       return x.b.op("TensorListFromTensor element_dtype shape_type", {x.in[0], x.b.integer(-1)});
     }},
    {list_stack_op, stacked_items},
    {list_gather_op,
     [](const Exported& x) {
       return x.b.op("TensorListGather",
                     {x.in[0], x.b.cast(x.in[1], int32),
                      shape_for_rows(x, x.b.op("Size T", x.in[1]), hint_for(x))},
                     {{"element_dtype", x.output().dtype()}});
     }},
    {list_scatter_op, scattered_items},
    {list_concat_op,
     [](const Exported& x) {
       return x.b.add(
           "TensorListConcatV2 _ shape_type",
           {x.in[0], sizes_for(x.b, lasting_shape(x.output())), x.b.constant(zeros({0}, int64))},
           {{"element_dtype", x.output().dtype()}});
     }},
    {list_split_op,
     [](const Exported& x) {
       return x.b.op("TensorListSplit element_dtype shape_type",
                     {x.in[0], x.b.integer(-1), x.b.cast(x.in[1], int64)});
     }},
    {list_add_op, [](const Exported& x) { return sum_of_lists(x.b, x.in[0], x.in[1]); }},
    {list_fill_op,
     [](const Exported& x) { return sum_of_lists(x.b, x.in[0], x.b.op("ZerosLike T", x.in[1])); }},
};

}  // namespace

Ref reserved_list(Builder& b, const Ref& size, DType items) {
  return b.op("TensorListReserve shape_type", {b.integer(-1), b.cast(size, int32)},
              {{"element_dtype", items}});
}

Ref with_item(Builder& b, const Ref& list, const Ref& index, const Ref& item) {
  return b.op("TensorListSetItem _ _ element_dtype", {list, b.cast(index, int32), item});
}

Ref item_at(Builder& b, const Ref& list, const Ref& index, const Tensor& like) {
  return b.op("TensorListGetItem", {list, b.cast(index, int32), sizes_for(b, exported_shape(like))},
              {{"element_dtype", like.dtype()}});
}

Ref constant_list(Builder& b, ListTypes& types, const Tensor& list) {
  const List items = List::in(list);
  Ref made = reserved_list(b, b.integer(items.size()), types.of(list));
  for (std::int64_t i = 0; i < items.size(); ++i) {
    const Tensor item = items.at(i);
    if (item.defined()) {
      made = with_item(
          b, made, b.integer(i),
          item.dtype() == DType::variant ? constant_list(b, types, item) : b.constant(item));
    }
  }
  return made;
}

std::span<const ExportRule> list_exports() { return list_export_table; }

}  // namespace reel::detail
