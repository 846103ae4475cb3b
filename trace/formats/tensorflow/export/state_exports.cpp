// Variables, random numbers, summaries and checkpoints.
#include <reel/strings.hpp>

#include "io/summary_ops.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "ops/transaction.hpp"
#include "trace/formats/tensorflow/export/graph_export.hpp"
#include "trace/session/restore_op.hpp"

namespace reel::detail {
namespace {

Ref read_of(const Exported& x) {
  return x.b.op("ReadVariableOp", x.in[0], {{"dtype", x.output().dtype()}});
}

// reel's updates give the new value.
Ref then_read(const Exported& x, std::string_view form, const Refs& inputs) {
  x.b.add(form, inputs);
  x.b.after = {x.b.last()};
  return read_of(x);
}

// The rate already holds the corrections, so the powers are 0.
Refs adam_update(const Exported& x) {
  const DType dtype = x.output().dtype();
  const auto number = [&](double value) { return x.b.constant(tensor(value, dtype)); };
  const auto [beta1, beta2] = x.attributes<AdamAttributes>();
  if (x.in.size() > 6) {
    const Ref decayed = x.in_ops({read_of(x), x.in[6]}, [](const Tensors& in) -> Tensors {
      return {cast(cast(in[0], in[1].dtype()) * in[1], in[0].dtype())};
    })[0];
    x.b.add("AssignVariableOp _ dtype", {x.in[0], decayed});
    x.b.after = {x.b.last()};
  }
  return then_read(x, "ResourceApplyAdam _ _ _ T",
                   {x.in[0], x.in[1], x.in[2], number(0), number(0), x.b.cast(x.in[4], dtype),
                    number(beta1), number(beta2), x.b.cast(x.in[5], dtype), x.in[3]});
}

Ref drawn_as(const Exported& x, const std::string& stateful, const std::string& stateless,
             DType dtype, const Refs& bounds) {
  constexpr int philox = 1;
  Refs inputs = x.in[1];
  if (!x.seeds) {
    const Refs words = x.in_ops(x.in[0], [](const Tensors& in) -> Tensors {
      return {in[0](Slice{0, 1}),
              stack({in[0].size() == 3 ? in[0](2) : tensor(0, uint64), in[0](1)})};
    });
    inputs.insert(inputs.end(), {words[0], words[1], x.b.integer(philox)});
  }
  inputs.insert(inputs.end(), bounds.begin(), bounds.end());
  if (!x.seeds) return x.b.op(stateless + " Tshape", inputs, {{"dtype", dtype}});
  return x.b.op(stateful + " T", inputs,
                {{bounds.empty() ? "dtype" : "Tout", dtype},
                 {"seed", (*x.seeds)[0]},
                 {"seed2", (*x.seeds)[1]}});
}

// A range of 0 stands for all words.
Refs words_below(const Exported& x) {
  const Ref words = drawn_as(x, "RandomUniformInt", "StatelessRandomUniformIntV2", int64,
                             {x.b.integer(INT64_MIN, int64), x.b.integer(INT64_MAX, int64)});
  return x.in_ops({words, x.in[2]}, [](const Tensors& in) -> Tensors {
    const Tensor range = cast(in[1], int64);
    return {cast(where(range > 0, mod(in[0], maximum(range, 1)), in[0]), uint64)};
  });
}

Refs gamma_draw(const Exported& x) {
  if (!x.seeds) {
    return x.b.op("StatelessRandomGammaV2 T Tseed dtype",
                  {x.b.shape_of(x.in[1]), x.b.cast(x.in[0], int64), x.in[1]});
  }
  return x.b.op("RandomGamma S T", {x.b.constant(zeros({0}, int32)), x.in[1]},
                {{"seed", (*x.seeds)[0]}, {"seed2", (*x.seeds)[1]}});
}

Refs restored_values(const Exported& x) {
  Refs like;
  for (const Tensor& output : x.node.outputs) {
    like.push_back({nullptr, "", type_code(output.dtype())});
  }
  const Ref whole = x.b.constant(string_tensor(std::vector<std::string>(like.size()), {unknown}));
  return x.b.add("RestoreV2", {x.in[0], x.in[1], whole}, {NamedValue::types_of("dtypes", like)});
}

Refs assigned(const Exported& x) { return then_read(x, x.form("_ dtype"), x.in); }

Refs scattered_into_variable(const Exported& x) {
  return then_read(x, x.form("_ Tindices dtype"), {x.in[0], x.b.cast(x.in[1], int64), x.in[2]});
}

Refs written_as_nothing(const Exported& /*x*/) { return {}; }

Refs summary_of_numbers(const Exported& x) {
  return x.b.op(x.form("_ T"),
                {x.in[0], x.b.cast(x.in[1], x.input(1).dtype() == float64 ? float64 : float32)});
}

constexpr ExportRule state_export_table[] = {
    {read_variable_op, [](const Exported& x) { return read_of(x); }},
    {is_initialized_op, [](const Exported& x) { return x.b.op("VarIsInitializedOp", x.in); }},
    {assign_op, assigned, "AssignVariableOp"},
    {assign_add_op, assigned, "AssignAddVariableOp"},
    {assign_sub_op, assigned, "AssignSubVariableOp"},
    {variable_scatter_op, scattered_into_variable, "ResourceScatterUpdate"},
    {variable_scatter_add_op, scattered_into_variable, "ResourceScatterAdd"},
    {variable_scatter_max_op, scattered_into_variable, "ResourceScatterMax"},
    {variable_scatter_min_op, scattered_into_variable, "ResourceScatterMin"},
    {apply_descent_op,
     [](const Exported& x) {
       return then_read(x, x.form("_ T"),
                        {x.in[0], x.b.cast(x.in[2], x.output().dtype()), x.in[1]});
     },
     "ResourceApplyGradientDescent"},
    {apply_adam_op, adam_update},
    {begin_transaction_op, written_as_nothing},
    {commit_transaction_op, written_as_nothing},
    {uniform_op,
     [](const Exported& x) {
       return drawn_as(x, "RandomUniform", "StatelessRandomUniformV2", x.output().dtype(), {});
     }},
    {normal_op,
     [](const Exported& x) {
       return drawn_as(x, "RandomStandardNormal", "StatelessRandomNormalV2", x.output().dtype(),
                       {});
     }},
    {truncated_normal_op,
     [](const Exported& x) {
       return drawn_as(x, "TruncatedNormal", "StatelessTruncatedNormalV2", x.output().dtype(), {});
     }},
    {remainders_op,
     [](const Exported& x) {
       return drawn_as(x, "RandomUniformInt", "StatelessRandomUniformIntV2", x.output().dtype(),
                       {x.in[2], x.in[3]});
     }},
    {uniform_int_op, words_below},
    {gamma_op, gamma_draw},
    {scramble_op,
     [](const Exported& x) {
       return x.in_ops(x.b.add("StatelessRandomGetKeyCounter Tseed", x.in), [](const Tensors& in) {
         return Tensors{stack({reshape(in[0], {}), reshape(in[1], {2})(1)})};
       });
     }},
    {scalar_summary_op, summary_of_numbers, "ScalarSummary"},
    {histogram_summary_op, summary_of_numbers, "HistogramSummary"},
    {image_summary_op,
     [](const Exported& x) {
       return x.b.op("ImageSummary _ T", x.in,
                     {{"max_images", x.attributes<ImageCountAttributes>().count}});
     }},
    {tensor_summary_op, [](const Exported& x) { return x.b.op("TensorSummaryV2 _ T", x.in); }},
    {merge_summary_op,
     [](const Exported& x) {
       return x.b.op("MergeSummary", x.in, {{"N", static_cast<int>(x.in.size())}});
     }},
    {restore_op, restored_values},
};

}  // namespace

std::span<const ExportRule> state_exports() { return state_export_table; }

}  // namespace reel::detail
