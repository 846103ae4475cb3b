// Ops on many items of a list at once, and reads that give zeros for missing ones.
#include "core/apply.hpp"
#include "ops/list_items.hpp"

namespace reel::detail {
namespace {

// The inputs are the list, what is asked of it, and the hint.
Shape hinted_shape(Inputs in, const Shape& declared) {
  const Shape hint = in[2].rank() == 1 ? Shape(integers_of(body(in[2]))) : Shape::any();
  Shape shape = hint.compatible_with(declared) ? merged(hint, declared) : declared;
  if (shape.is_known()) return shape;
  const Tensor other = List::in(in[0]).any_item();
  return other.defined() && other.shape().compatible_with(shape) ? other.shape() : shape;
}

Tensor present_or_zeros(Inputs in, const List& list, std::int64_t index,
                        const ItemAttributes& item) {
  if (const Tensor found = list.at(checked_index(index, list.size())); found.defined()) {
    if (found.dtype() != item.dtype) {
      fail("item {} is {}, not {}", index, describe(found), item.dtype);
    }
    return alias(found);
  }
  const Shape shape = hinted_shape(in, item.shape);
  if (!shape.is_known() && item.dtype != DType::variant) {
    fail("item {} of the array was never written, and its shape is not known", index);
  }
  return zero_item(item.dtype, shape);
}

Tensors run_gather_items(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const auto& item = attributes.as<ItemAttributes>();
  const List list = List::in(in[0]);
  std::vector<Tensor> rows;
  for (const std::int64_t index : integers_of(body(in[1]))) {
    rows.push_back(present_or_zeros(in, list, index, item));
  }
  if (rows.empty()) return {no_rows(item.dtype, with_first(0, hinted_shape(in, item.shape)))};
  return {alias(stack(rows))};
}

Tensors run_scatter_items(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const Tensor rows = retained(in[2]);
  List list = List::in(in[0]);
  std::int64_t row = 0;
  for (const std::int64_t index : integers_of(body(in[1]))) {
    list = with_item(list, index, rows(row++), attributes.as<Writing>());
  }
  return {list.as_tensor()};
}

void scatter_items_gradient(Backward& b) {
  const Tensor& rows = b.in(2);
  b.give(0, [&] {
    if (b.attributes.as<Writing>().repeat != Repeat::replaces) return b.grad();
    return scatter_items(b.grad(), b.in(1), filled_like(rows, 0),
                         {Growth::grows, Repeat::replaces});
  });
  b.give(2, [&] {
    return gather_items(resized_list(b.grad(), list_length(b.out())), b.in(1), extents_of(rows, 1),
                        {rows.dtype(), without_first(rows.shape())});
  });
}

Shape with_free_rows(Shape shape) {
  if (shape.rank() == 0) fail("scalars cannot be joined along an axis");
  shape.set(0, unknown);
  return shape;
}

Tensors run_concat_items(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const auto& [dtype, shape] = attributes.as<ItemAttributes>();
  const List list = List::in(in[0]);
  std::vector<Tensor> items;
  Dims lengths;
  for (std::int64_t i = 0; i < list.size(); ++i) {
    lengths.push_back(items.emplace_back(written_item(list, i)).shape()[0]);
  }
  return {items.empty() ? no_rows(dtype, with_free_rows(shape)) : alias(concat(items)),
          integers(lengths)};
}

Tensors run_split_items(Inputs in, Attributes /*attributes*/) {
  const Unobserved unobserved;
  if (in[1].size() == 0) return {List().as_tensor()};
  return {List(split_sizes(retained(in[0]), in[1])).as_tensor()};
}

void require_positions(const Tensor& indices) {
  known_integers(indices);
  require_shape(indices, {unknown}, "the indices");
}

}  // namespace

// (list, size) -> list
REEL_PRIMITIVE(list_resize_op){
    .name = "TensorListResize",
    .function = "TensorArray",
    .infer = gives_list,
    .gradient = [](Backward& b) { b.results[0] = resized_list(b.grad(), b.in(1)); },
    .keeps = Keeps::shapes,
    .run = [](Inputs in, Attributes) -> Tensors {
      const auto size = in[1].item<std::int64_t>();
      if (size < 0) fail("the size cannot be {}", size);
      return {List::in(in[0]).resized(size).as_tensor()};
    },
};

// (list, index, hint) -> item
REEL_PRIMITIVE(item_or_zeros_op){
    .name = "TensorListGetOrZeros",
    .function = "TensorArray::read",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          known_integers(in[2]);
          const auto& [dtype, shape] = attributes.as<ItemAttributes>();
          out.push_back(dtype == DType::variant ? list_spec() : Spec{dtype, shape});
        },
    .gradient = item_gradient,
    .keeps = Keeps::shapes,
    .run = [](Inputs in, Attributes attributes) -> Tensors {
      const Unobserved unobserved;
      return {present_or_zeros(in, List::in(in[0]), in[1].item<std::int64_t>(),
                               attributes.as<ItemAttributes>())};
    },
};

// (list, indices, hint) -> rows
REEL_PRIMITIVE(list_gather_op){
    .name = "TensorListGather",
    .function = "TensorArray::gather",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_positions(in[1]);
          known_integers(in[2]);
          const auto& [dtype, shape] = attributes.as<ItemAttributes>();
          out.push_back({dtype, with_first(in[1].shape()[0], shape)});
        },
    .gradient =
        [](Backward& b) {
          b.results[0] =
              scatter_items(List().as_tensor(), b.in(1), b.grad(), {Growth::grows, Repeat::adds});
        },
    .keeps = Keeps::shapes,
    .run = run_gather_items,
};

// (list, indices, rows) -> list
REEL_PRIMITIVE(list_scatter_op){
    .name = "TensorListScatterIntoExistingList",
    .function = "TensorArray::scatter",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require_positions(in[1]);
          if (in[2].rank() == 0 || !Shape{in[2].shape()[0]}.compatible_with(in[1].shape())) {
            fail("{} does not have a row for each of {}", describe(in[2]), describe(in[1]));
          }
          out.push_back(list_spec());
        },
    .gradient = scatter_items_gradient,
    .keeps = Keeps::shapes,
    .run = run_scatter_items,
};

// list -> (items joined, lengths)
REEL_PRIMITIVE(list_concat_op){
    .name = "TensorListConcatV2",
    .function = "TensorArray::concat",
    .infer =
        [](Inputs, Attributes attributes, Specs& out) {
          const auto& [dtype, shape] = attributes.as<ItemAttributes>();
          out = {{dtype, with_free_rows(shape)}, {int64, {unknown}}};
        },
    .gradient = [](Backward& b) { b.results[0] = split_items(b.grad(), b.out(1)); },
    .keeps = Keeps::shapes,
    .run = run_concat_items,
};

// (x, lengths) -> list
REEL_PRIMITIVE(list_split_op){
    .name = "TensorListSplit",
    .function = "TensorArray",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require_positions(in[1]);
          out.push_back(list_spec());
        },
    .gradient =
        [](Backward& b) {
          const Tensor whole = with_zeros_filled(b.grad(), b.out());
          b.results[0] = reshape(concat_items(whole, {b.in().dtype(), b.in().shape()}).first,
                                 shape_of(b.in()));
        },
    .keeps = Keeps::shapes,
    .run = run_split_items,
};

Tensor resized_list(const Tensor& list, const Tensor& size) {
  return apply(list_resize_op, {list, size});
}

Tensor item_or_zeros(const Tensor& list, const Tensor& index, const Tensor& hint,
                     const Spec& item) {
  return apply(item_or_zeros_op, {list, index, hint}, ItemAttributes{item.dtype, item.shape});
}

Tensor gather_items(const Tensor& list, const Tensor& indices, const Tensor& hint,
                    const Spec& item) {
  return apply(list_gather_op, {list, indices, hint}, ItemAttributes{item.dtype, item.shape});
}

Tensor scatter_items(const Tensor& list, const Tensor& indices, const Tensor& rows,
                     Writing writing) {
  return apply(list_scatter_op, {list, indices, rows}, writing);
}

std::pair<Tensor, Tensor> concat_items(const Tensor& list, const Spec& item) {
  const Tensors out = apply_all({list_concat_op, {list}, ItemAttributes{item.dtype, item.shape}});
  return {out[0], out[1]};
}

Tensor split_items(const Tensor& x, const Tensor& lengths) {
  return apply(list_split_op, {x, lengths});
}

}  // namespace reel::detail
