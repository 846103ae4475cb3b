// Shapes, slices, gathers and checks.
#include <numeric>

#include <reel/strings.hpp>

#include "autodiff/recompute.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "trace/formats/simpler_ops.hpp"
#include "trace/formats/tensorflow/export/graph_export.hpp"

namespace reel::detail {
namespace {

Ref as_vector(Builder& b, const Ref& list) {
  return list.shape.rank() == 1 ? list : b.reshape(list, b.constant(tensor({-1})));
}

Refs after_assertion(const Exported& x) {
  const auto& [text, labels] = x.attributes<MessageAttributes>();
  Refs shown = x.b.constant(string_tensor(text));
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (!labels[i].empty()) {
      shown.push_back(x.b.constant(string_tensor(labels[i])));
    }
    shown.push_back(x.in[i + 2]);
  }
  Refs inputs = shown;
  inputs.insert(inputs.begin(), x.in[1]);
  x.b.add("Assert", inputs, {NamedValue::types_of("T", shown)});
  x.b.wait_for_last();
  return x.b.identity(x.in[0]);
}

Ref counted_from_front(const Exported& x, std::size_t i) {
  if (x.input(i).has_value() && min(x.input(i)).item<std::int64_t>() >= 0) {
    return x.in[i];
  }
  return x.in_ops(x.in[i], [](const Tensors& in) {
    return Tensors{mod(in[0], cast(size_of(in[0]), in[0].dtype()))};
  })[0];
}

Refs with_new_axes(const Exported& x) {
  if (x.input(1).size() == 1) {
    return x.b.op("ExpandDims T Tdim", x.in);
  }
  return x.in_ops([](const Tensors& in) { return Tensors{expanded_by_reshape(in[0], in[1])}; });
}

Refs without_axes(const Exported& x) {
  if (x.in.size() == 1) {
    return x.b.op("Squeeze T", x.in);
  }
  if (x.input(1).has_value() && x.input(1).size() > 0) {
    return x.b.op("Squeeze T", x.in[0], {{"squeeze_dims", integers_of(body(x.input(1)))}});
  }
  return x.in_ops([](const Tensors& in) { return Tensors{squeezed_by_reshape(in[0], in[1])}; });
}

Refs concatenated(const Exported& x) {
  if (x.in.size() == 1) {
    return x.b.identity(x.in[0]);
  }
  Refs inputs = x.in;
  inputs.push_back(x.b.integer(x.attributes<AxisAttributes>().axis));
  return x.b.op("ConcatV2 T", inputs, {{"N", static_cast<int>(x.in.size())}});
}

Refs split_parts(const Exported& x) {
  const auto [axis, count] = x.attributes<SplitAttributes>();
  if (x.in.size() == 1) {
    return x.b.add("Split _ T", {x.b.integer(axis), x.in[0]}, {{"num_split", count}});
  }
  return x.b.add("SplitV T Tlen", {x.in[0], as_vector(x.b, x.in[1]), x.b.integer(axis)},
                 {{"num_split", count}});
}

// `form` takes `whole`, the begins, ends and strides of input 1, and any `value`.
Refs on_slice(const Exported& x, std::string_view form, const Ref& whole,
              const std::optional<Ref>& value) {
  using Kind = SliceAttributes::Kind;
  std::array<std::int64_t, 5> masks{};
  const auto& items = x.attributes<SliceAttributes>().items;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const auto [kind, has_start, has_stop] = items[i];
    const std::array flags{kind == Kind::range && !has_start, kind == Kind::range && !has_stop,
                           kind == Kind::ellipsis, kind == Kind::new_axis, kind == Kind::position};
    for (std::size_t k = 0; k < masks.size(); ++k) {
      masks[k] |= std::int64_t{flags[k] ? 1 : 0} << i;
    }
  }
  const auto columns = [](const Tensors& in) {
    return Tensors{in[0](Slice{0, {}, 3}), in[0](Slice{1, {}, 3}), in[0](Slice{2, {}, 3})};
  };
  Refs inputs = whole;
  if (x.input(1).has_value()) {
    for (const Tensor& column : columns({alias(x.input(1))})) {
      inputs.push_back(x.b.constant(column));
    }
  } else {
    std::ranges::copy(x.in_ops(x.in[1], columns), std::back_inserter(inputs));
  }
  if (value) {
    inputs.push_back(*value);
  }
  return x.b.add(form, inputs,
                 {{"begin_mask", masks[0]},
                  {"end_mask", masks[1]},
                  {"ellipsis_mask", masks[2]},
                  {"new_axis_mask", masks[3]},
                  {"shrink_axis_mask", masks[4]}});
}

Ref filling_slice(const Exported& x, const Ref& whole) {
  return x.b.op("BroadcastTo T Tidx",
                {x.in[2], x.b.shape_of(on_slice(x, "StridedSlice T Index", whole, {})[0])});
}

Refs slice_replaced(const Exported& x) {
  return on_slice(x, "TensorStridedSliceUpdate T Index", x.in[0], filling_slice(x, x.in[0]));
}

Refs slice_assigned(const Exported& x) {
  const auto read = [&] {
    return x.b.op("ReadVariableOp", x.in[0], {{"dtype", x.output().dtype()}});
  };
  on_slice(x, "ResourceStridedSliceAssign _ Index _ _ T", x.in[0], filling_slice(x, read()));
  x.b.wait_for_last();
  return read();
}

// TensorFlow scatters along the first axis, at a column of indices.
Refs scattered_along(const Exported& x) {
  const int given = x.attributes<AxisAttributes>().axis;
  const int axis = given == 0 ? 0 : checked_axis(given, known_rank(x.input(0)));
  std::vector<int> order(std::max(x.input(0).rank(), 1));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[axis]);
  const auto swapped = [&](const Tensor& t) { return axis == 0 ? t : transpose(t, order); };
  const Refs inputs = x.in_ops([&](const Tensors& in) -> Tensors {
    const Tensor updates = reshape(
        in[2], joined({extents_of(in[0], 0, axis), size_of(in[1]), extents_of(in[0], axis + 1)}));
    return {swapped(in[0]), cast(reshape(in[1], {-1, 1}), int64), swapped(updates)};
  });
  const Ref result = x.b.op(x.form("T Tindices"), inputs);
  return x.in_ops(result, [&](const Tensors& in) { return Tensors{swapped(in[0])}; });
}

// reel's primitive fills the places that are left with -1.
Refs padded_suppression(const Exported& x) {
  const auto single = [&](std::size_t i) { return x.b.cast(x.in[i], float32); };
  Ref kept = x.b.op("NonMaxSuppressionV3",
                    {single(0), single(1), x.b.cast(x.in[2], int32), single(3), single(4)});
  kept.shape = {unknown};
  return x.in_ops({kept, x.in[1]}, [](const Tensors& in) {
    return Tensors{concat({in[0], filled(joined({size_of(in[1]) - size_of(in[0])}), -1, int32)})};
  });
}

Refs passed_on(const Exported& x) { return x.b.identity(x.in[0]); }

Refs sizes_of_input(const Exported& x) { return x.b.op(x.form("T"), x.in, {{"out_type", int64}}); }

constexpr ExportRule array_export_table[] = {
    {identity_op, passed_on},
    {contiguous_op, passed_on},
    {transfer_op, passed_on},
    {barrier_op, passed_on},
    {identity_n_op,
     [](const Exported& x) {
       return x.b.add("IdentityN", x.in, {NamedValue::types_of("T", x.in)});
     }},
    {stop_gradient_op, [](const Exported& x) { return x.b.op("StopGradient T", x.in); }},
    {with_default_op,
     [](const Exported& x) {
       return x.b.op("PlaceholderWithDefault dtype", x.in, {{"shape", exported_shape(x.output())}});
     }},
    {ensure_shape_op,
     [](const Exported& x) {
       return x.b.op("EnsureShape T", x.in[0], {{"shape", exported_shape(x.output())}});
     }},
    {assert_op, after_assertion},
    {check_op, after_assertion},
    {in_range_op,
     [](const Exported& x) {
       return x.in_ops([&](const Tensors& in) {
         return Tensors{positions_in_range(in[0], in[1], x.attributes<RangeAttributes>())};
       });
     }},
    {shape_op, sizes_of_input, "Shape"},
    {size_op, sizes_of_input, "Size"},
    {reshape_op, [](const Exported& x) { return x.b.reshape(x.in[0], as_vector(x.b, x.in[1])); }},
    {broadcast_to_op,
     [](const Exported& x) {
       return x.b.op("BroadcastTo T Tidx", {x.in[0], as_vector(x.b, x.in[1])});
     }},
    {expand_dims_op, with_new_axes},
    {squeeze_op, without_axes},
    {transpose_op,
     [](const Exported& x) {
       return x.b.op(
           "Transpose T Tperm",
           {x.in[0], x.in.size() > 1 ? counted_from_front(x, 1)
                                     : x.b.op("ReverseV2 T", {all_axes_of(x.b, x.in[0]),
                                                              x.b.constant(tensor({0}))})});
     }},
    {invert_permutation_op,
     [](const Exported& x) {
       return x.b.cast(x.b.op("InvertPermutation T", counted_from_front(x, 0)), int64);
     }},
    {concat_op, concatenated},
    {split_op, split_parts},
    {slice_op, [](const Exported& x) { return on_slice(x, "StridedSlice T Index", x.in[0], {}); }},
    {slice_update_op, slice_replaced},
    {assign_slice_op, slice_assigned},
    {gather_op,
     [](const Exported& x) {
       return x.b.op(
           "GatherV2 Tparams Tindices Taxis",
           {x.in[0], x.b.cast(x.in[1], int64), x.b.integer(x.attributes<AxisAttributes>().axis)});
     }},
    {scatter_replace_op, scattered_along, "TensorScatterUpdate"},
    {scatter_add_op, scattered_along, "TensorScatterAdd"},
    {scatter_max_op, scattered_along, "TensorScatterMax"},
    {scatter_min_op, scattered_along, "TensorScatterMin"},
    {nonzero_op,
     [](const Exported& x) {
       return x.b.op("Squeeze T",
                     x.b.op("Where T", x.b.reshape(x.in[0], x.b.constant(tensor({-1})))),
                     {{"squeeze_dims", Dims(1, 1)}});
     }},
    {suppress_op, padded_suppression},
};

}  // namespace

Ref all_axes_of(Builder& b, const Ref& x) {
  if (x.shape.has_rank()) {
    return b.constant(arange(x.shape.rank()));
  }
  return b.op("Range", {b.integer(0), b.op("Rank T", x), b.integer(1)});
}

std::span<const ExportRule> array_exports() { return array_export_table; }

}  // namespace reel::detail
