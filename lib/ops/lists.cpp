#include "ops/lists.hpp"

#include <map>

#include "ops/all.hpp"
#include "ops/list_items.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"

namespace reel::detail {
namespace {

// The result's shape is in the attributes, or in an input at `sizes`, which also asks for zeros in
// place of missing items.
template <std::size_t sizes>
void gives_items(Inputs in, Attributes attributes, Specs& out) {
  const auto& [dtype, shape] = attributes.as<ItemAttributes>();
  out.push_back({dtype, in.size() > sizes ? shape_from(in[sizes]) : shape});
}

Tensors run_set(Inputs in, Attributes attributes) {
  return {with_item(List::in(in[0]), in[1].item<std::int64_t>(), retained(in[2]),
                    attributes.as<Writing>())
              .as_tensor()};
}

Tensors run_get(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const List list = List::in(in[0]);
  const auto& [dtype, shape] = attributes.as<ItemAttributes>();
  if (in.size() == 2) {
    return {alias(written_item(list, checked_index(in[1].item<std::int64_t>(), list.size())))};
  }
  const Tensor item = list.at(in[1].item<std::int64_t>());
  return {item.defined() ? alias(item) : zero_item(dtype, shape_from(in[2]))};
}

Tensors run_unstack(Inputs in, Attributes /*attributes*/) {
  const Unobserved unobserved;
  const Tensor x = retained(in[0]);
  std::vector<Tensor> rows(x.shape()[0]);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = x(i);
  return {List(rows).as_tensor()};
}

Tensors run_stack(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const List list = List::in(in[0]);
  const auto& [dtype, known] = attributes.as<ItemAttributes>();
  const bool sized = in.size() == 2;
  Shape shape = sized ? shape_from(in[1]) : known;
  std::vector<Tensor> rows;
  for (std::int64_t i = 0; i < (sized ? shape[0] : list.size()); ++i) {
    const bool is_zero = sized && !list.at(i).defined();
    rows.push_back(is_zero ? zero_item(dtype, without_first(shape)) : written_item(list, i));
  }
  return {rows.empty() ? no_rows(dtype, shape) : alias(stack(rows))};
}

// Items may be lists in turn, as the optionals that a loop collects are. `done` has the zeros for
// those, since lists that share one can reach it in exponentially many ways.
Tensor zeros_filled(const List& gradient, const List& list,
                    std::map<const BufferHeader*, Tensor>& done) {
  const auto zeros_for = [&](const Tensor& like) {
    if (like.dtype() != DType::variant) return zero_item(like.dtype(), like.shape());
    Tensor& inner = done[body(like).buffer.operator->()];
    if (!inner.defined()) inner = zeros_filled(List(), List::in(like), done);
    return inner;
  };
  return gradient.completed(list, zeros_for).as_tensor();
}

Tensors run_fill(Inputs in, Attributes /*attributes*/) {
  const Unobserved unobserved;
  std::map<const BufferHeader*, Tensor> done;
  return {zeros_filled(List::in(in[0]), List::in(in[1]), done)};
}

}  // namespace

REEL_PRIMITIVE(list_reserve_op){
    .name = "TensorListReserve",
    .function = "TensorArray",
    .infer = gives_list,
    .run = [](Inputs in, Attributes) -> Tensors {
      const auto size = in[0].item<std::int64_t>();
      if (size < 0) fail("the size cannot be {}", size);
      return {List(size).as_tensor()};
    },
};

REEL_PRIMITIVE(list_length_op){
    .name = "TensorListLength",
    .function = "TensorArray::size",
    .infer = [](Inputs, Attributes, Specs& out) { out.push_back({int64, {}}); },
    .run = [](Inputs in, Attributes) -> Tensors { return {tensor(List::in(in[0]).size())}; },
};

// (list, index, item) -> list. If the list before lacks the item, its gradient may keep it.
REEL_PRIMITIVE(list_set_op){
    .name = "TensorListSetItem",
    .function = "TensorArray::write",
    .infer = gives_list,
    .gradient =
        [](Backward& b) {
          b.give(0, [&] {
            if (b.attributes.as<Writing>().repeat != Repeat::replaces) return b.grad();
            return list_with(b.grad(), b.in(1), zero_gradient_for(b.in(2)),
                             {Growth::grows, Repeat::replaces});
          });
          b.give(2, [&] {
            return apply(list_get_op, {b.grad(), b.in(1), shape_of(b.in(2))},
                         ItemAttributes{b.in(2).dtype(), {}});
          });
        },
    .keeps = Keeps::shapes,
    .run = run_set,
};

// (list, index, optional sizes) -> item
REEL_PRIMITIVE(list_get_op){
    .name = "TensorListGetItem",
    .function = "TensorArray::read",
    .infer = gives_items<2>,
    .gradient = item_gradient,
    .keeps = Keeps::shapes,
    .run = run_get,
};

REEL_PRIMITIVE(list_unstack_op){
    .name = "TensorListFromTensor",
    .function = "TensorArray",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          if (in[0].rank() == 0) fail("{} has no rows", describe(in[0]));
          out.push_back(list_spec());
        },
    .gradient =
        [](Backward& b) {
          b.results[0] = apply(list_stack_op, {b.grad(), shape_of(b.in())},
                               ItemAttributes{b.in().dtype(), {}});
        },
    .keeps = Keeps::shapes,
    .run = run_unstack,
};

// (list, optional sizes) -> rows
REEL_PRIMITIVE(list_stack_op){
    .name = "TensorListStack",
    .function = "TensorArray::stack",
    .infer = gives_items<1>,
    .gradient = [](Backward& b) { b.results[0] = list_of_rows(b.grad()); },
    .keeps = Keeps::shapes,
    .run = run_stack,
};

REEL_PRIMITIVE(list_add_op){
    .name = "TensorListAdd",
    .function = "",
    .infer = gives_list,
    .gradient = [](Backward& b) { b.results[0] = b.results[1] = b.grad(); },
    .keeps = Keeps::shapes,
    .run = [](Inputs in, Attributes) -> Tensors {
      const Unobserved unobserved;
      return {List::in(in[0])
                  .merged(List::in(in[1]),
                          [](const Tensor& a, const Tensor& b) { return add_present(a, b); })
                  .as_tensor()};
    },
};

// (gradient, list) -> gradient
REEL_PRIMITIVE(list_fill_op){
    .name = "TensorListFillZeros",
    .function = "",
    .infer = gives_list,
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .run = run_fill,
};

Tensor reserve_list(const Tensor& size) { return apply(list_reserve_op, {size}); }

Tensor list_length(const Tensor& list) { return apply(list_length_op, {list}); }

Tensor list_with(const Tensor& list, const Tensor& index, const Tensor& item, Writing writing) {
  return apply(list_set_op, {list, index, item}, writing);
}

Tensor list_item(const Tensor& list, const Tensor& index, const Spec& spec) {
  return apply(list_get_op, {list, index}, ItemAttributes{spec.dtype, spec.shape});
}

Tensor list_of_rows(const Tensor& x) { return apply(list_unstack_op, {x}); }

Tensor stack_list(const Tensor& list, const Spec& spec) {
  return apply(list_stack_op, {list}, ItemAttributes{spec.dtype, spec.shape});
}

Tensor add_lists(const Tensor& a, const Tensor& b) { return apply(list_add_op, {a, b}); }

Tensor with_zeros_filled(const Tensor& gradient, const Tensor& list) {
  return apply(list_fill_op, {gradient, list});
}

Tensor zero_gradient_for(const Tensor& x) {
  if (x.dtype() == DType::variant) return List().as_tensor();
  return filled_like(body(x).slot && !has_fixed_shape(x) ? apply(read_variable_op, {x}) : x, 0);
}

}  // namespace reel::detail
