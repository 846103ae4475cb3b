#include "trace/formats/onnx/export/lists.hpp"

#include "ops/list_items.hpp"
#include "trace/formats/onnx/export/rules.hpp"

namespace reel::detail::onnx::exporting {
namespace {

Nest nest_of(const Tensor& list) { return builder().written(list).nest; }
Tensor rows_of(const Tensor& list) { return builder().written(list).rows; }

Tensor length_of(const Tensor& list) {
  return rows_of(list).defined() ? extent_of(rows_of(list), 0)
                                 : emit("SequenceLength", {list}, {int64, {}});
}

// These two deal in items as the sequence holds them.
Tensor held_at(const Tensor& list, const Tensor& index) {
  return emit("SequenceAt", {list, cast(index, int64)},
              {sequence_type(nest_of(list)), Shape::any()});
}

Tensor with_held(const Tensor& list, const Tensor& held, const Tensor& position = {}) {
  Tensors inputs{list, held};
  if (position.defined()) inputs.push_back(cast(position, int64));
  return list_in(emit("SequenceInsert", inputs, list_spec()), nest_of(list));
}

// `list`, changed `count` times.
Tensor repeatedly(const Tensor& count, const Tensor& list,
                  FunctionRef<Tensor(const Tensor& pass, const Tensor& list)> change) {
  if (count.has_value() && count.item<std::int64_t>() <= 0) return list;
  return emit_loop(count, {list}, [&](const Tensor& pass, const Tensors& carried) {
    return Pass{{change(pass, carried[0])}};
  })[0];
}

// The length, and then for each item its rank, its extents and its elements.
Tensor packed(const Tensor& list) {
  const auto numbers = [](const Tensor& x) { return cast(reshape(x, {-1}), float64); };
  const auto add = [&](const Tensor& i, const Tensors& carried) -> Pass {
    const Tensor item = held_at(list, i);
    const Tensor sizes = shape_of(item);
    return {{concat({carried[0], numbers(size_of(sizes)), numbers(sizes), numbers(item)})}};
  };
  return emit_loop(length_of(list), {numbers(length_of(list))}, add, {.shapes = {{unknown}}})[0];
}

Tensor unpacked(const Tensor& numbers, const Nest& nest) {
  const auto part = [&](const Tensor& start, const Tensor& count) {
    return emit("Slice", {numbers, start(newaxis), (start + count)(newaxis)}, {float64, {unknown}});
  };
  const Tensor one = tensor(1, int64);
  const auto take = [&](const Tensor& /*i*/, const Tensors& carried) -> Pass {
    const Tensor& at = carried[1];
    const Tensor rank = converted(part(at, one)(0), int64);
    const Tensor sizes = converted(part(at + 1, rank), int64);
    const Tensor item = reshape(part(at + 1 + rank, prod(sizes)), sizes);
    return {
        {with_held(carried[0], converted(item, sequence_type(nest))), at + 1 + rank + prod(sizes)}};
  };
  // A missing list has no numbers, and so a length of 0.
  return emit_loop(converted(sum(part(tensor(0, int64), one)), int64), {empty_list(nest), one},
                   take)[0];
}

Tensor held_form(const Tensor& list, const Tensor& item) {
  const Nest nest = nest_of(list);
  const Nest own = item.dtype() == DType::variant ? nest_of(item) : Nest{item.dtype(), 0};
  if (own.items != nest.items || own.depth != nest.depth - 1) {
    fail<Unimplemented>("with items of more than one type");
  }
  return own.depth > 0 ? packed(item) : converted(item, sequence_type(nest));
}

Tensor at_least(const Tensor& list, const Tensor& length) {
  const Tensor missing = zeros({0}, sequence_type(nest_of(list)));
  return repeatedly(
      cast(length, int64) - length_of(list), list,
      [&](const Tensor&, const Tensor& longer) { return with_held(longer, missing); });
}

Tensor resized(const Tensor& list, const Tensor& length) {
  const Tensor longer = at_least(list, length);
  return repeatedly(length_of(longer) - cast(length, int64), longer,
                    [&](const Tensor&, const Tensor& shorter) {
                      return list_in(emit("SequenceErase", {shorter}, list_spec()), nest_of(list));
                    });
}

// Zeros if it is missing.
Tensor or_zeros(const Tensor& item, const Tensor& sizes) {
  if (item.dtype() == DType::variant) return item;
  const Tensor padding = filled(joined({prod(sizes) - size_of(item)}), 0, item.dtype());
  return reshape(concat({reshape(item, {-1}), padding}), sizes);
}

// The shape of `a`, or if that is missing `otherwise`, which may have another length.
Tensor sizes_of_either(const Tensor& a, const Tensor& otherwise) {
  const auto kept_if = [](const Tensor& flag, const Tensor& sizes) {
    return gather(sizes, arange(cast(flag, int64) * size_of(sizes)));
  };
  return concat({kept_if(size_of(a) > 0, shape_of(a)), kept_if(size_of(a) == 0, otherwise)});
}

// The sum of two items or lists. Unless it `adds`, `b` only gives the shapes of zeros.
Tensor combined(const Tensor& a, const Tensor& b, bool adds) {
  if (a.dtype() != DType::variant) {
    const Tensor sizes = sizes_of_either(a, shape_of(b));
    return adds ? or_zeros(a, sizes) + or_zeros(b, sizes) : or_zeros(a, sizes);
  }
  const Tensor length = adds ? maximum(length_of(a), length_of(b)) : length_of(b);
  const Tensor first = at_least(a, length);
  const Tensor second = at_least(b, length);
  return repeatedly(length, empty_list(nest_of(a)), [&](const Tensor& i, const Tensor& done) {
    return with_inserted(
        done, combined(item_of(first, i, Shape::any()), item_of(second, i, Shape::any()), adds));
  });
}

Tensor written_to(const Tensor& given, const Tensor& index, const Tensor& item, Writing writing) {
  const Tensor list = writing.growth == Growth::grows ? at_least(given, index + 1) : given;
  const Tensor rest =
      list_in(emit("SequenceErase", {list, cast(index, int64)}, list_spec()), nest_of(list));
  return with_inserted(rest,
                       writing.repeat == Repeat::adds
                           ? combined(item, item_of(list, index, Shape::any()), true)
                           : item,
                       index);
}

// With sizes, a missing item is zeros, even past the end.
Tensor read_item(const Site& x) {
  if (x.in.size() == 2) return item_of(x[0], x[1], x.out().shape);
  return or_zeros(item_of(at_least(x[0], x[1] + 1), x[1], Shape::any()), x[2]);
}

// The shape of the zeros for a missing item: what is declared, or else that of another item, or
// else the hint.
Tensor sizes_of_zeros(const Site& x) {
  const Shape& declared = x.as<ItemAttributes>().shape;
  if (declared.is_known()) return Sizes(declared).tensor();
  const Tensor hint =
      x[2].rank() == 1 ? maximum(cast(x[2], int64), 0) : shape_of(no_rows(int64, declared));
  const auto look = [&](const Tensor& i, const Tensors& carried) -> Pass {
    const Tensor item = held_at(x[0], i);
    return {.carried = {sizes_of_either(item, carried[0])}, .goes_on = size_of(item) == 0};
  };
  const Tensor found = emit_loop(length_of(x[0]), {hint}, look, {.shapes = {{unknown}}})[0];
  return builder().refined(found, {declared.rank()});
}

Tensor present_or_zeros(const Tensor& list, const Tensor& index, const Tensor& sizes) {
  const Tensor item = item_of(list, index, Shape::any());
  return item.dtype() == DType::variant ? item : or_zeros(item, sizes_of_either(item, sizes));
}

// The rows that `row` gives, each of `shape`.
Tensor stacked_rows(const Tensor& count, const Shape& shape,
                    FunctionRef<Tensor(const Tensor& i)> row) {
  return emit_loop(count, {}, [&](const Tensor& i, const Tensors&) {
    return Pass{{}, {builder().refined(row(i), shape)}};
  })[0];
}

Tensor stacked_items(const Site& x) {
  const Shape row = without_first(x.out().shape);
  if (x.in.size() == 1) {
    if (rows_of(x[0]).defined()) return rows_of(x[0]);
    return stacked_rows(length_of(x[0]), row,
                        [&](const Tensor& i) { return item_of(x[0], i, row); });
  }
  const Tensor list = at_least(x[0], x[1](0));
  return reshape(stacked_rows(x[1](0), row,
                              [&](const Tensor& i) {
                                return or_zeros(item_of(list, i, Shape::any()), x[1](Slice{1}));
                              }),
                 x[1]);
}

Tensor gathered_items(const Site& x) {
  if (rows_of(x[0]).defined()) return gather(rows_of(x[0]), x[1]);
  const Tensor sizes = sizes_of_zeros(x);
  return stacked_rows(size_of(x[1]), without_first(x.out().shape), [&](const Tensor& i) {
    return present_or_zeros(x[0], gather(x[1], i), sizes);
  });
}

Tensor scattered_items(const Site& x) {
  return repeatedly(size_of(x[1]), x[0], [&](const Tensor& i, const Tensor& list) {
    return written_to(list, gather(x[1], i), gather(x[2], i), x.as<Writing>());
  });
}

Tensors concatenated_items(const Site& x) {
  const Tensor length = length_of(x[0]);
  // ONNX joins no sequence that is empty.
  const Tensor some = repeatedly(1 - length, x[0], [&](const Tensor&, const Tensor& list) {
    return with_inserted(list, no_rows(x.out().dtype, x.out().shape));
  });
  const Tensor whole = emit("ConcatFromSequence", {some},
                            {sequence_type(nest_of(x[0])), x.out().shape}, {{"axis", 0}});
  return {converted(whole, x.out().dtype), stacked_rows(length, {}, [&](const Tensor& i) {
            return extent_of(held_at(x[0], i), 0);
          })};
}

Tensor split_into_items(const Site& x) {
  const Nest nest{x[0].dtype()};
  return list_in(emit("SplitToSequence", {converted(x[0], sequence_type(nest)), cast(x[1], int64)},
                      list_spec()),
                 nest);
}

}  // namespace

Tensor list_in(const Tensor& sequence, const Nest& nest) {
  return builder().symbol_for(list_spec(), {.name = builder().name_of(sequence), .nest = nest});
}

Tensor empty_list(const Nest& nest) {
  return list_in(emit("SequenceEmpty", {}, list_spec(), {{"dtype", sequence_type(nest)}}), nest);
}

Tensor constant_list(const Tensor& value, const Nest& nest) {
  const List items = List::in(value);
  Tensor list = empty_list(nest);
  std::int64_t length = 0;
  for (std::int64_t i = 0; items.any_item().defined() && i < items.size(); ++i) {
    const Tensor item = items.at(i);
    if (!item.defined()) continue;
    if (length < i) list = at_least(list, tensor(i));
    list = with_inserted(list, item.dtype() == DType::variant
                                   ? constant_list(item, {nest.items, nest.depth - 1})
                                   : alias(item));
    length = i + 1;
  }
  return length < items.size() ? at_least(list, tensor(items.size())) : list;
}

Tensor list_with_rows(const Tensor& rows) {
  return builder().symbol_for(list_spec(), {.rows = settled(rows), .nest = {rows.dtype()}});
}

Tensor with_inserted(const Tensor& list, const Tensor& item, const Tensor& position) {
  return with_held(list, held_form(list, item), position);
}

Tensor item_of(const Tensor& list, const Tensor& index, const Shape& shape) {
  const Nest nest = nest_of(list);
  if (nest.depth > 1) return unpacked(held_at(list, index), {nest.items, nest.depth - 1});
  const Tensor rows = rows_of(list);
  if (!rows.defined()) return builder().refined(converted(held_at(list, index), nest.items), shape);
  // reel's own gather refuses to record for no rows, which a loop of no passes has.
  return builder().refined(
      emit("Gather", {rows, cast(index, int64)}, {nest.items, without_first(rows.shape())}), shape);
}

ExportRules list_exports() {
  return {
      {list_reserve_op, [](const Site& x) { return at_least(empty_list(x.nest), x[0]); }},
      {list_length_op, [](const Site& x) { return length_of(x[0]); }},
      {list_resize_op, [](const Site& x) { return resized(x[0], x[1]); }},
      {list_set_op, [](const Site& x) { return written_to(x[0], x[1], x[2], x.as<Writing>()); }},
      {list_get_op, read_item},
      {item_or_zeros_op,
       [](const Site& x) { return present_or_zeros(x[0], x[1], sizes_of_zeros(x)); }},
      {list_unstack_op, [](const Site& x) { return list_with_rows(x[0]); }},
      {list_stack_op, stacked_items},
      {list_gather_op, gathered_items},
      {list_scatter_op, scattered_items},
      {list_concat_op, concatenated_items},
      {list_split_op, split_into_items},
      {list_add_op, [](const Site& x) { return combined(x[0], x[1], true); }},
      {list_fill_op, [](const Site& x) { return combined(x[0], x[1], false); }},
  };
}

}  // namespace reel::detail::onnx::exporting
