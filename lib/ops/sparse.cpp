#include "ops/sparse.hpp"

#include <algorithm>

#include <reel/counting.hpp>
#include <reel/segments.hpp>

#include "core/rows.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"

namespace reel {
namespace detail {

Tensor sparse_like(const Tensor& like, SparseRows rows) {
  const Tensor base = filled_like(like, 0);
  auto held = std::make_shared<Rows>();
  held->indices = std::move(rows.indices);
  held->values = in_memory(rows.values);
  const InputList inputs{base, held->indices, held->values};
  static constexpr AxisAttributes first_axis{0};

  Tensor sparse;
  if (listeners.recorder != nullptr ||
      !std::ranges::all_of(inputs, [](const Input& input) { return input.tensor->has_value(); })) {
    // A run that uses only the rows never reaches this node. One that feeds it feeds them too.
    sparse = apply(scatter_add_op, inputs, first_axis);
    for (Tensor* part : {&held->indices, &held->values}) {
      Shape any_count = lasting_shape(*part);
      any_count.set(0, unknown);
      const std::shared_ptr<Recorder> graph =
          body(sparse).recorded() ? recorder_of(body(sparse).node) : nullptr;
      const RecordingTo same_graph(graph.get());
      *part = composed("sparse_rows", [&] { return feedable(*part, any_count); });
    }
    body(sparse).rows = std::move(held);
    return sparse;
  }
  held->make_dense = [base, &own = *held] {
    const Unobserved unobserved;
    return apply(scatter_add_op, {base, own.indices, own.values}, first_axis);
  };
  sparse = symbol({like.dtype(), like.shape()});
  body(sparse).has_value = true;
  body(sparse).rows = std::move(held);
  tell_tapes({scatter_add_op, inputs, first_axis}, {&sparse, 1});
  return sparse;
}

Tensor add_sparse(Tensor dense, const std::vector<Tensor>& parts) {
  if (!dense.defined() && parts.size() == 1) return parts[0];
  std::vector<Tensor> indices;
  std::vector<Tensor> values;
  for (const Tensor& part : parts) {
    indices.push_back(body(part).rows->indices);
    values.push_back(body(part).rows->values);
  }
  if (!dense.defined()) return sparse_like(parts[0], {concat(indices), concat(values)});
  return apply(scatter_add_op, {{dense, true}, concat(indices), concat(values)}, AxisAttributes{0});
}

}  // namespace detail

using namespace detail;

std::optional<SparseRows> sparse_rows(const Tensor& gradient) {
  const Rows* rows = body(gradient).rows.get();
  // A tape would not know what the rows have to do with the tensor.
  if (rows == nullptr || is_on_a_tape(gradient)) return std::nullopt;
  return SparseRows{rows->indices, rows->values};
}

SparseRows merge_repeats(const SparseRows& rows) {
  const Unique distinct = unique(rows.indices);
  return {distinct.values, segment_sum(rows.values, distinct.inverse, size_of(distinct.values))};
}

Tensor global_norm(const std::vector<Tensor>& tensors) {
  return composed("global_norm", [&] {
    const bool wide = std::ranges::any_of(
        tensors, [](const Tensor& x) { return x.defined() && x.dtype() == float64; });
    Tensor squares = tensor(0, wide ? float64 : float32);
    for (const Tensor& x : tensors) {
      if (!x.defined()) continue;
      require(x, Accepts::floats);
      const std::optional<SparseRows> rows = sparse_rows(x);
      squares += sum(square(cast(rows ? merge_repeats(*rows).values : x, squares.dtype())));
    }
    return root_with_finite_slope(squares);
  });
}

ClippedTensors clip_by_global_norm(const std::vector<Tensor>& tensors, double limit) {
  if (!(limit > 0)) fail("clip_by_global_norm: the limit must be positive, got {}", limit);
  ClippedTensors clipped{tensors, global_norm(tensors)};
  const Tensor excess = maximum(1, clipped.norm / limit);
  const auto shrunk = [&](const Tensor& x) {
    return cast(cast(x, excess.dtype()) / excess, x.dtype());
  };
  for (Tensor& x : clipped.tensors) {
    if (!x.defined()) continue;
    const std::optional<SparseRows> rows = sparse_rows(x);
    x = rows ? sparse_like(x, {rows->indices, shrunk(rows->values)}) : shrunk(x);
  }
  return clipped;
}

}  // namespace reel
