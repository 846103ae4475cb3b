// Arithmetic, reductions, sorting and linear algebra.
#include <numeric>

#include <reel/control_flow.hpp>

#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/simpler_ops.hpp"
#include "trace/formats/tensorflow/export/graph_export.hpp"

namespace reel::detail {
namespace {

Refs bits_or_logic(const Exported& x) {
  if (x.output().dtype() != boolean) return x.b.op(x.form("T"), x.in);
  return x.b.op(x.node.primitive == &bitwise_and_op  ? "LogicalAnd"
                : x.node.primitive == &bitwise_or_op ? "LogicalOr"
                                                     : "NotEqual T",
                x.in);
}

Refs summed_to_shape(const Exported& x) {
  const Ref sizes = x.b.cast(x.in[1], int64);
  const Ref axes = x.b.add("BroadcastGradientArgs T", {x.b.shape_of(x.in[0]), sizes})[1];
  return x.b.reshape(x.b.op("Sum T Tidx", {x.in[0], axes}), sizes);
}

Tensors recurrence_in_ops(const Tensors& in, const ScanAttributes& along) {
  std::vector<int> order(known_rank(in[0], 1));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[checked_axis(along.axis, in[0].rank())]);
  const auto arranged = [&](const Tensor& t) {
    return along.reverse ? flip(transpose(t, order), 0) : transpose(t, order);
  };
  const Tensor factors = arranged(in[0]);
  const Tensor first = filled(extents_of(factors, 1), 0, factors.dtype());
  const auto step = [](const Tensor& y, const std::pair<Tensor, Tensor>& row) {
    return row.first * y + row.second;
  };
  const Tensor later =
      reshape(scan(step, std::pair(factors, arranged(in[1])), first), shape_of(factors));
  const Tensor all = concat({first(newaxis), later})(Slice{.stop = -1});
  return {transpose(along.reverse ? flip(all, 0) : all, order)};
}

// TensorFlow finds only the largest, so for the smallest the order is turned round.
Refs ranked_positions(const Exported& x) {
  const auto& ranking = x.attributes<RankingAttributes>();
  const Refs given = x.in_ops([&](const Tensors& in) -> Tensors {
    const Tensor count = ranking.count ? tensor(*ranking.count) : extent_of(in[0], -1);
    return {ranking.descending           ? in[0]
            : is_floating(in[0].dtype()) ? -in[0]
                                         : ~in[0],
            cast(count, int32)};
  });
  return x.b.cast(x.b.add("TopKV2 T", given)[1], int64);
}

// TensorFlow searches the rows of a matrix, and has no place for NaN, which reel puts last.
Refs sorted_search(const Exported& x) {
  const bool past_equals = x.attributes<SearchAttributes>().past_equals;
  const bool may_be_nan = is_floating(x.input(0).dtype());
  const Refs rows = x.in_ops([](const Tensors& in) -> Tensors {
    const int batch = known_rank(in[0], 1) - 1;
    if (batch == 0) return {in[0](newaxis), reshape(in[1], joined({1, size_of(in[1])}))};
    return {merge_axes(in[0], 0, batch), merge_axes(in[1], 0, batch)};
  });
  const Ref sorted = x.in_ops(rows, [&](const Tensors& in) {
    return Tensors{may_be_nan ? where(isnan(in[0]), INFINITY, in[0]) : in[0]};
  })[0];
  Ref found = x.b.op(past_equals ? "UpperBound T" : "LowerBound T", {sorted, rows[1]},
                     {{"out_type", int64}});
  if (may_be_nan) {
    found = x.in_ops({rows[0], rows[1], found}, [&](const Tensors& in) {
      const Tensor numbers = sum(cast(~isnan(in[0]), int64), 1, true);
      return Tensors{where(isnan(in[1]), past_equals ? extent_of(in[0], 1) : numbers,
                           minimum(in[2], numbers))};
    })[0];
  }
  return x.b.reshape(found, x.b.shape_of(x.in[1]));
}

// reel saturates a float that an integer type cannot hold. TensorFlow leaves that to the processor.
Refs converted(const Exported& x) {
  const DType to = x.output().dtype();
  if (!is_floating(x.input(0).dtype()) || !is_integer(to)) return x.b.cast(x.in[0], to);
  const Refs parts = x.in_ops([&](const Tensors& in) {
    const auto [within, is_past, highest] = saturation_of(in[0], to);
    return Tensors{within, is_past, highest};
  });
  return x.b.op("SelectV2 _ T", {parts[1], parts[2], x.b.cast(parts[0], to)});
}

// TensorFlow's quotient of floats may be rounded up to a whole number.
Refs exact_floor_division(const Exported& x) {
  if (is_integer(x.output().dtype())) return x.b.op("FloorDiv T", x.in);
  return x.in_ops([](const Tensors& in) { return Tensors{floor_of_quotient(in[0], in[1])}; });
}

Refs matrix_product(const Exported& x) {
  const auto [a, b] = x.attributes<MatmulAttributes>();
  if (x.input(0).rank() == 2 && x.input(1).rank() == 2) {
    return x.b.op("MatMul T", x.in, {{"transpose_a", a}, {"transpose_b", b}});
  }
  return x.b.op("BatchMatMulV2 T", x.in, {{"adj_x", a}, {"adj_y", b}});
}

Refs solution_of(const Exported& x) {
  if (const auto* triangle = x.node.attributes.get_if<TriangleAttributes>()) {
    return x.b.op("MatrixTriangularSolve T", x.in, {{"lower", triangle->lower}});
  }
  if (x.input(0).rank() == 2 && x.input(1).rank() == 2) return x.b.op("MatrixSolve T", x.in);
  return x.b.op("MatrixSolve T", x.in_ops([](const Tensors& in) -> Tensors {
    const auto batch_of = [](const Tensor& t) { return filled(extents_of(t, 0, -2), 0, int32); };
    const Tensor batch = shape_of(batch_of(in[0]) + batch_of(in[1]));
    return {broadcast_to(in[0], joined({batch, extents_of(in[0], -2)})),
            broadcast_to(in[1], joined({batch, extents_of(in[1], -2)}))};
  }));
}

// TensorFlow leaves the signs of factors open, and reel does not.
Refs with_output_shapes(const Exported& x, Refs refs) {
  for (std::size_t i = 0; i < refs.size(); ++i) refs[i].shape = lasting_shape(x.output(i));
  return refs;
}

Refs signed_qr(const Exported& x) {
  return x.in_ops(with_output_shapes(x, x.b.add("Qr T", x.in)),
                  [](const Tensors& in) { return qr_with_signs(in[0], in[1]); });
}

Refs signed_eigenvectors(const Exported& x) {
  return x.in_ops(
      with_output_shapes(x, x.b.add("SelfAdjointEigV2 T", x.in)),
      [](const Tensors& in) { return Tensors{in[0], in[1] * signs_of_columns(in[1])}; });
}

Refs signed_svd(const Exported& x) {
  const Refs made = x.b.add("Svd T", x.in);
  Refs factors = with_output_shapes(x, {made[1], made[0], made[2]});
  factors[2].shape = Shape(Dims(x.output(2).rank(), unknown));
  return x.in_ops(factors, [](const Tensors& in) { return svd_with_signs(in[0], in[1], in[2]); });
}

Refs cross_entropy_of_rows(const Exported& x) {
  constexpr std::string_view form = "SparseSoftmaxCrossEntropyWithLogits T Tlabels";
  if (x.input(0).rank() == 2) return x.b.add(form, {x.in[0], x.b.cast(x.in[1], int64)});
  const Refs made = x.b.add(form, x.in_ops([](const Tensors& in) {
    return Tensors{reshape(in[0], joined({size_of(in[1]), extent_of(in[0], -1)})),
                   cast(reshape(in[1], {-1}), int64)};
  }));
  return {x.b.reshape(made[0], x.b.shape_of(x.in[1])), x.b.reshape(made[1], x.b.shape_of(x.in[0]))};
}

// TensorFlow's op takes float32 images, and gives the unbiased variance.
Refs batch_norm_of_images(const Exported& x) {
  if (x.input(0).rank() != 4 || x.input(0).dtype() != float32) {
    return x.in_ops([&](const Tensors& in) {
      return x.node.primitive->decompose(InputList(in.begin(), in.end()), x.node.attributes);
    });
  }
  const Ref none = x.b.constant(zeros({0}));
  const Refs made = x.b.add("FusedBatchNormV3 T U", {x.in[0], x.in[1], x.in[2], none, none},
                            {{"epsilon", x.attributes<NormAttributes>().epsilon}});
  const Ref variance = x.in_ops({x.in[0], made[2]}, [](const Tensors& in) -> Tensors {
    const Tensor count = cast(prod(extents_of(in[0], 0, -1)), float32);
    return {in[1] * (maximum(count - 1, 1) / count)};
  })[0];
  return {made[0], made[1], variance};
}

Refs unchanged(const Exported& x) { return x.b.add(x.form("T"), x.in); }

Refs reduced(const Exported& x) {
  return x.b.op(x.form("T Tidx"), {x.in[0], x.in.size() > 1 ? x.in[1] : all_axes_of(x.b, x.in[0])},
                {{"keep_dims", x.attributes<ReduceAttributes>().keepdims}});
}

Refs extreme_position(const Exported& x) {
  return x.b.op(x.form("T"), {x.in[0], x.b.integer(x.attributes<AxisAttributes>().axis)});
}

Refs accumulated(const Exported& x) {
  const auto [axis, exclusive, reverse] = x.attributes<ScanAttributes>();
  return x.b.op(x.form("T"), {x.in[0], x.b.integer(axis)},
                {{"exclusive", exclusive}, {"reverse", reverse}});
}

constexpr ExportRule math_export_table[] = {
    {abs_op, unchanged, "Abs"},
    {arccos_op, unchanged, "Acos"},
    {arccosh_op, unchanged, "Acosh"},
    {add_op, unchanged, "AddV2"},
    {arcsin_op, unchanged, "Asin"},
    {arcsinh_op, unchanged, "Asinh"},
    {arctan_op, unchanged, "Atan"},
    {arctan2_op, unchanged, "Atan2"},
    {arctanh_op, unchanged, "Atanh"},
    {ceil_op, unchanged, "Ceil"},
    {cholesky_op, unchanged, "Cholesky"},
    {cos_op, unchanged, "Cos"},
    {cosh_op, unchanged, "Cosh"},
    {digamma_op, unchanged, "Digamma"},
    {equal_op, unchanged, "Equal"},
    {erf_op, unchanged, "Erf"},
    {erfc_op, unchanged, "Erfc"},
    {exp_op, unchanged, "Exp"},
    {expm1_op, unchanged, "Expm1"},
    {floor_op, unchanged, "Floor"},
    {mod_op, unchanged, "FloorMod"},
    {greater_op, unchanged, "Greater"},
    {greater_equal_op, unchanged, "GreaterEqual"},
    {invert_op, unchanged, "Invert"},
    {left_shift_op, unchanged, "LeftShift"},
    {less_op, unchanged, "Less"},
    {less_equal_op, unchanged, "LessEqual"},
    {lgamma_op, unchanged, "Lgamma"},
    {log_op, unchanged, "Log"},
    {log1p_op, unchanged, "Log1p"},
    {log_determinant_op, unchanged, "LogMatrixDeterminant"},
    {log_softmax_op, unchanged, "LogSoftmax"},
    {maximum_op, unchanged, "Maximum"},
    {minimum_op, unchanged, "Minimum"},
    {multiply_op, unchanged, "Mul"},
    {negative_op, unchanged, "Neg"},
    {not_equal_op, unchanged, "NotEqual"},
    {polygamma_op, unchanged, "Polygamma"},
    {pow_op, unchanged, "Pow"},
    {divide_op, unchanged, "RealDiv"},
    {relu_op, unchanged, "Relu"},
    {relu_grad_op, unchanged, "ReluGrad"},
    {right_shift_op, unchanged, "RightShift"},
    {round_op, unchanged, "Round"},
    {rsqrt_op, unchanged, "Rsqrt"},
    {sigmoid_op, unchanged, "Sigmoid"},
    {sigmoid_grad_op, unchanged, "SigmoidGrad"},
    {sign_op, unchanged, "Sign"},
    {sin_op, unchanged, "Sin"},
    {sinh_op, unchanged, "Sinh"},
    {softmax_op, unchanged, "Softmax"},
    {softplus_op, unchanged, "Softplus"},
    {sqrt_op, unchanged, "Sqrt"},
    {sqrt_grad_op, unchanged, "SqrtGrad"},
    {square_op, unchanged, "Square"},
    {subtract_op, unchanged, "Sub"},
    {tan_op, unchanged, "Tan"},
    {tanh_op, unchanged, "Tanh"},
    {tanh_grad_op, unchanged, "TanhGrad"},
    {bitwise_and_op, bits_or_logic, "BitwiseAnd"},
    {bitwise_or_op, bits_or_logic, "BitwiseOr"},
    {bitwise_xor_op, bits_or_logic, "BitwiseXor"},
    {select_op, [](const Exported& x) { return x.b.op("SelectV2 _ T", x.in); }},
    {cast_op, converted},
    {floor_divide_op, exact_floor_division},
    {sum_op, reduced, "Sum"},
    {mean_op, reduced, "Mean"},
    {prod_op, reduced, "Prod"},
    {max_op, reduced, "Max"},
    {min_op, reduced, "Min"},
    {sum_to_op, summed_to_shape},
    {argmax_op, extreme_position, "ArgMax"},
    {argmin_op, extreme_position, "ArgMin"},
    {cumsum_op, accumulated, "Cumsum"},
    {cumprod_op, accumulated, "Cumprod"},
    {recurrence_op,
     [](const Exported& x) {
       return x.in_ops([&](const Tensors& in) {
         return recurrence_in_ops(in, x.attributes<ScanAttributes>());
       });
     }},
    {ranking_op, ranked_positions},
    {searchsorted_op, sorted_search},
    {matmul_op, matrix_product},
    {solve_op, solution_of},
    {triangular_solve_op, solution_of},
    {qr_op, signed_qr},
    {eigh_op, signed_eigenvectors},
    {svd_op, signed_svd},
    {sparse_cross_entropy_op, cross_entropy_of_rows},
    {batch_norm_op, batch_norm_of_images},
};

}  // namespace

std::span<const ExportRule> math_exports() { return math_export_table; }

}  // namespace reel::detail
