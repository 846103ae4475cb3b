// Tensor arrays, tensor lists and optionals, which all become lists.
#include "io/tensor_value.hpp"
#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

Tensor no_hint() { return tensor(-1); }

// `list` as a value, whose items are those of `before` and some of shape `added`.
Value holding(const Tensor& list, const Value& before, const std::optional<Shape>& added) {
  Value value = list;
  value.item_shape = before.item_shape && added ? common_shape(*before.item_shape, *added)
                     : added                    ? added
                                                : before.item_shape;
  return value;
}

// All that two descriptions of the same items tell.
Shape known_items(const Value& list, const Shape& declared) {
  const Shape seen = list.item_shape.value_or(Shape::any());
  return seen.compatible_with(declared) ? merged(seen, declared) : declared;
}

Values new_array(const Op& op) {
  const Tensor size = count_at(op, 0);
  const bool has_flow = op.is("TensorArrayV3");
  Value handle = tensor(false);
  handle.kind = Value::Kind::array;
  handle.array =
      std::make_shared<ArrayInfo>(ArrayInfo{{op.type("dtype"), op.shape("element_shape")},
                                            op.flag("dynamic_size"),
                                            false,
                                            has_flow ? Tensor() : size});
  return has_flow ? Values{handle, reserve_list(size)} : Values(handle);
}

const ArrayInfo& array_of(const Op& op) {
  if (!op.value(0).array) fail<Unimplemented>("its array is chosen as the graph runs");
  return *op.value(0).array;
}

Values gradient_array(const Op& op) {
  ArrayInfo info = array_of(op);
  info.is_gradient = info.grows = true;
  Value handle = op.value(0);
  handle.array = std::make_shared<ArrayInfo>(info);
  return op.is("TensorArrayGradV3") ? Values{handle, op.value(1)} : Values(handle);
}

// The flow of a write to a gradient array is that of the forward one, and only orders it. So each
// such write starts a list of its own, and the sum of the flows joins them.
class ArrayUse {
 public:
  explicit ArrayUse(const Op& op) : op_(op), info_(array_of(op)), flow_(op.value(-1)) {}

  Tensor list() const {
    const Tensor given = op_[-1].dtype() == DType::variant ? op_[-1] : List().as_tensor();
    return info_.size.defined() ? lengthened(given, info_.size) : given;
  }

  Tensor read(const Tensor& index) const {
    return item_or_zeros(reaching(index), index, no_hint(), item());
  }
  Tensor gather(const Tensor& indices) const {
    return gather_items(reaching(indices), indices, no_hint(), item());
  }

  Value write(const Tensor& index, const Tensor& x) const {
    return holding(list_with(written_list(), index, x, writing()), flow_, x.shape());
  }

  Value scatter(const Tensor& indices, const Tensor& rows) const {
    const Tensor list = scatter_items(written_list(), indices, rows, writing());
    return holding(list, flow_, without_first(rows.shape()));
  }

 private:
  static Tensor lengthened(const Tensor& list, const Tensor& size) {
    return resized_list(list, maximum(list_length(list), size));
  }

  Tensor reaching(const Tensor& indices) const {
    return info_.is_gradient ? lengthened(list(), maximum(max(indices), -1) + 1) : list();
  }
  Tensor written_list() const { return info_.is_gradient ? List().as_tensor() : list(); }
  Writing writing() const {
    return {info_.grows ? Growth::grows : Growth::fixed,
            info_.is_gradient ? Repeat::adds : Repeat::refused};
  }

  Spec item() const {
    const Shape asked = op_.shape("element_shape");
    return {op_.type("dtype"), known_items(flow_, asked.compatible_with(info_.item.shape)
                                                      ? merged(asked, info_.item.shape)
                                                      : asked)};
  }

  const Op& op_;
  const ArrayInfo& info_;
  const Value& flow_;
};

Values joined_items(const Tensor& list, const Value& described, DType dtype,
                    const Shape& declared) {
  const auto [whole, lengths] = concat_items(list, {dtype, known_items(described, declared)});
  return {whole, lengths};
}

Value split_list(const Tensor& x, const Tensor& lengths) {
  known_rank(x, 1);
  return holding(split_items(x, lengths), {}, with_first(unknown, without_first(x.shape())));
}

// A scalar stands for an unknown rank.
Shape shape_at(const Op& op, int i) {
  return op[i].rank() == 1 ? unchecked_shape_from(op.folded(i)) : Shape::any();
}

Value declared_list(const Op& op, const Tensor& list, int shape_input) {
  const Shape declared = shape_at(op, shape_input);
  return holding(list, {}, declared.has_rank() ? std::optional(declared) : std::nullopt);
}

Spec item_of(const Op& op, int shape_input) {
  return {op.type("element_dtype"), known_items(op.value(0), shape_at(op, shape_input))};
}

Values popped(const Op& op) {
  const Tensor last = list_length(op[0]) - 1;
  return {holding(resized_list(op[0], last), op.value(0), {}),
          item_or_zeros(op[0], last, op.folded(1), item_of(op, 1))};
}

Values stacked(const Op& op) {
  const Tensor rows = gather_items(op[0], arange(list_length(op[0])), op.folded(1), item_of(op, 1));
  return assumed(rows, with_first(std::max(op.integer("num_elements", unknown), unknown),
                                  item_of(op, 1).shape));
}

Value scattered_list(const Tensor& list, const Value& before, const Tensor& indices,
                     const Tensor& rows) {
  const Tensor longer = scatter_items(list, indices, rows, {Growth::grows, Repeat::replaces});
  return holding(longer, before, without_first(rows.shape()));
}

Values optional_values(const Op& op) {
  Values values;
  for (const int type : op.list("output_types").type()) {
    const auto i = static_cast<int>(values.size());
    const DType dtype = required_dtype(type);
    values.emplace_back(list_item(
        op[0], tensor(i, int64),
        dtype == DType::variant ? list_spec() : Spec{dtype, op.listed_shape("output_shapes", i)}));
  }
  return values;
}

constexpr Rule list_table[] = {
    {"TensorArray TensorArrayV2 TensorArrayV3", new_array},
    {"TensorArrayGrad TensorArrayGradV2 TensorArrayGradV3", gradient_array},
    {"TensorArraySize TensorArraySizeV2 TensorArraySizeV3",
     [](const Op& op) { return cast(list_length(ArrayUse(op).list()), int32); }},
    {"TensorArrayRead TensorArrayReadV2 TensorArrayReadV3",
     [](const Op& op) { return ArrayUse(op).read(count_at(op, 1)); }},
    {"TensorArrayWrite TensorArrayWriteV2 TensorArrayWriteV3",
     [](const Op& op) { return ArrayUse(op).write(count_at(op, 1), op[2]); }},
    {"TensorArrayGather TensorArrayGatherV2 TensorArrayGatherV3",
     [](const Op& op) { return ArrayUse(op).gather(sizes_at(op, 1)); }},
    {"TensorArrayPack",
     [](const Op& op) { return ArrayUse(op).gather(arange(list_length(ArrayUse(op).list()))); }},
    {"TensorArrayScatter TensorArrayScatterV2 TensorArrayScatterV3",
     [](const Op& op) { return ArrayUse(op).scatter(sizes_at(op, 1), op[2]); }},
    {"TensorArrayUnpack",
     [](const Op& op) { return ArrayUse(op).scatter(arange(extent_of(op[1], 0)), op[1]); }},
    {"TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3",
     [](const Op& op) {
       return joined_items(ArrayUse(op).list(), op.value(-1), op.type("dtype"),
                           with_first(unknown, op.shape("element_shape_except0")));
     }},
    {"TensorArraySplit TensorArraySplitV2 TensorArraySplitV3",
     [](const Op& op) { return split_list(op[1], sizes_at(op, 2)); }},
    {"TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3 StackClose StackCloseV2",
     [](const Op&) { return Values(); }},

    {"EmptyTensorList", [](const Op& op) { return declared_list(op, List().as_tensor(), 0); }},
    {"TensorListReserve",
     [](const Op& op) { return declared_list(op, reserve_list(count_at(op, 1)), 0); }},
    {"TensorListFromTensor",
     [](const Op& op) {
       const Value rows = holding(list_of_rows(op[0]), {}, without_first(op[0].shape()));
       return holding(rows.tensor, {}, known_items(rows, shape_at(op, 1)));
     }},
    {"TensorListLength", [](const Op& op) { return cast(list_length(op[0]), int32); }},
    {"TensorListElementShape",
     [](const Op& op) {
       return cast(op.value(0).item_shape.value_or(Shape::any()).has_rank()
                       ? Sizes(op.value(0).item_shape.value_or(Shape())).tensor()
                       : tensor(-1),
                   op.type("shape_type"));
     }},
    {"TensorListResize",
     [](const Op& op) { return holding(resized_list(op[0], count_at(op, 1)), op.value(0), {}); }},
    {"TensorListGetItem",
     [](const Op& op) {
       return item_or_zeros(op[0], count_at(op, 1), op.folded(2), item_of(op, 2));
     }},
    {"TensorListSetItem",
     [](const Op& op) {
       return holding(
           list_with(op[0], count_at(op, 1), op[2],
                     {op.flag("resize_if_index_out_of_bounds") ? Growth::grows : Growth::fixed,
                      Repeat::replaces}),
           op.value(0), op[2].shape());
     }},
    {"TensorListPushBack",
     [](const Op& op) {
       return holding(list_with(op[0], list_length(op[0]), op[1], {Growth::grows}), op.value(0),
                      op[1].shape());
     }},
    {"TensorListPopBack", popped},
    {"TensorListStack", stacked},
    {"TensorListGather",
     [](const Op& op) {
       return gather_items(op[0], sizes_at(op, 1), op.folded(2), item_of(op, 2));
     }},
    {"TensorListScatter TensorListScatterV2",
     [](const Op& op) {
       return scattered_list(
           reserve_list(op.size() > 3 ? maximum(count_at(op, 3), 0) : tensor(0, int64)), {},
           sizes_at(op, 1), op[0]);
     }},
    {"TensorListScatterIntoExistingList",
     [](const Op& op) { return scattered_list(op[0], op.value(0), sizes_at(op, 2), op[1]); }},
    {"TensorListConcat TensorListConcatV2",
     [](const Op& op) {
       return joined_items(op[0], op.value(0), op.type("element_dtype"), Shape::any());
     }},
    {"TensorListSplit", [](const Op& op) { return split_list(op[0], sizes_at(op, 2)); }},

    {"OptionalNone", [](const Op&) { return List().as_tensor(); }},
    {"OptionalFromValue",
     [](const Op& op) {
       Tensor list = List().as_tensor();
       for (int i = 0; i < op.size(); ++i) {
         list = list_with(list, tensor(i, int64), op[i], {Growth::grows});
       }
       return list;
     }},
    {"OptionalHasValue", [](const Op& op) { return list_length(op[0]) > 0; }},
    {"OptionalGetValue", optional_values},
};

}  // namespace

std::span<const Rule> list_rules() { return list_table; }

}  // namespace reel::detail
