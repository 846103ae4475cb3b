// Products, norms, softmax and losses.
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

// Either may be a vector.
Values product(const Op& op) {
  for (const int i : {0, 1}) known_rank(op[i], 1);
  return matmul(op[0], op[1]);
}

Values general_product(const Op& op) {
  const auto scaled = [&](const Tensor& x, std::string_view name) {
    const double factor = op.real(name, 1);
    return factor == 1              ? x
           : is_floating(x.dtype()) ? x * factor
                                    : cast(cast(x, float64) * factor, x.dtype());
  };
  const Tensor a = op[0];
  const bool is_vector = known_rank(a, 1) == 1;
  const MatmulOptions swaps{op.flag("transA") && !is_vector, op.flag("transB")};
  const Tensor product = scaled(matmul(a, with_rank(op[1], 2), swaps), "alpha");
  return op.real("beta", 1) != 0 && op.has(2) ? product + scaled(op[2], "beta") : product;
}

Tensor hardmax(const Tensor& x) {
  return cast(expand_dims(argmax(x), -1) == arange(extent_of(x, -1)), x.dtype());
}

// Before opset 13, all the axes from the given one on count as one.
Values over_classes(const Op& op) {
  const auto function = op.is("Softmax") ? softmax : op.is("LogSoftmax") ? log_softmax : hardmax;
  const Tensor x = op[0];
  const int axis = op.axis(op.opset() < 13 ? 1 : -1);
  if (op.opset() >= 13 || axis == -1 || axis == known_rank(x) - 1) return along(axis, x, function);
  const int first = checked_axis(axis, x.rank());
  return reshape(function(merge_axes(x, first, x.rank() - first)), shape_of(x));
}

double epsilon_of(const Op& op) {
  op.find("stash_type");
  return op.real("epsilon", 1e-5);
}

// Input `i` in the type that the norms of reel take beside input 0.
Tensor parameter(const Op& op, int i) {
  return op[i].dtype() == op[0].dtype() ? op[i] : cast(op[i], computed_as(op[0].dtype()));
}

Values batch_normalized(const Op& op) {
  const double momentum = op.real("momentum", 0.9);
  // In opset 7 the statistics may be for each element of an item.
  const bool by_channel = op.flag("spatial", true) && known_rank(op[0]) > 1;
  const auto wide = [&](int i) { return cast(op[i], computed_as(op[0].dtype())); };
  const Tensor x = by_channel ? channels_last(op[0]) : op[0];
  const auto restored = [&](const Tensor& y) { return by_channel ? channels_first(y) : y; };
  if (!op.flag("training_mode", op.opset() < 14 && op.wants(1))) {
    return restored(batch_norm(x, wide(1), wide(2), wide(3), wide(4), epsilon_of(op)));
  }
  const BatchNormResult result = batch_norm(x, wide(1), wide(2), epsilon_of(op));
  const auto averaged = [&](int i, const Tensor& found) {
    return cast(wide(i) * momentum + found * (1 - momentum), op[i].dtype());
  };
  return {restored(result.output), averaged(3, result.mean), averaged(4, result.variance),
          cast(result.mean, op[3].dtype()), cast(result.variance, op[4].dtype())};
}

Values layer_normalized(const Op& op) {
  const Tensor x = op[0];
  const int first = checked_axis(op.axis(-1), known_rank(x, 1));
  const Tensor scale = parameter(op, 1);
  const Tensor offset = op.has(2) ? parameter(op, 2) : filled_like(scale, 0);
  const double epsilon = epsilon_of(op);
  const Tensor item = extents_of(x, first);
  const auto fits = [&](const Tensor& given) {
    return known_rank(given) == x.rank() - first && std::ranges::count(given.shape(), 1) == 0;
  };
  Values results;
  if (fits(scale) && fits(offset)) {
    results.emplace_back(layer_norm(x, scale, offset, epsilon));
  } else {
    const Tensor wide = as_computed(x);
    const Tensor standard =
        layer_norm(wide, ones(item, wide.dtype()), zeros(item, wide.dtype()), epsilon);
    results.emplace_back(cast(standard * as_computed(scale) + as_computed(offset), x.dtype()));
  }
  if (op.outputs() > 1) {
    const DType stashed = op.type("stash_type", float32).dtype;
    const auto [centre, variance] = moments(as_computed(x), axes_between(first, x.rank()), true);
    results.insert(results.end(),
                   {cast(centre, stashed), cast(rsqrt(variance + epsilon), stashed)});
  }
  return results;
}

Values rms_normalized(const Op& op) {
  const Tensor x = op[0];
  const int first = checked_axis(op.axis(-1), known_rank(x, 1));
  const double epsilon = epsilon_of(op);
  const auto inverse_root = [&] {
    return rsqrt(mean(square(as_computed(x)), axes_between(first, x.rank()), true) + epsilon);
  };
  const bool is_plain = first == x.rank() - 1 && known_rank(op[1]) == 1 && op[1].size() != 1 &&
                        op[1].dtype() == x.dtype();
  return {is_plain ? rms_norm(x, op[1], epsilon)
                   : cast(as_computed(x) * inverse_root() * cast(op[1], computed_as(x.dtype())),
                          op[1].dtype()),
          op.wants(1) ? cast(inverse_root(), float32) : Tensor()};
}

Values group_normalized(const Op& op) {
  const std::int64_t groups =
      op.is("InstanceNormalization") ? known_extent(op[1], 0) : op.integer("num_groups");
  // Opset 18 has a scale for each group.
  const auto by_channel = [&](int i) {
    if (op.is("InstanceNormalization") || op.opset() >= 21) return parameter(op, i);
    const Tensor each = divided_extent(op[0], 1, groups);
    return flatten(broadcast_to(expand_dims(parameter(op, i), 1), joined({groups, each})), 0);
  };
  return channels_first(
      group_norm(channels_last(op[0]), groups, by_channel(1), by_channel(2), epsilon_of(op)));
}

Values standardized(const Op& op) {
  const std::vector<int> listed = op.listed_axes(1).value_or(std::vector{0, 2, 3});
  const Tensor x = as_computed(op[0]);
  const auto [centre, variance] = moments(x, listed.empty() ? Axes(all_axes) : Axes(listed), true);
  return cast((x - centre) / (root_with_finite_slope(variance) + op.real("epsilon", 1e-9)),
              op[0].dtype());
}

Values of_unit_length(const Op& op) {
  const int axis = op.axis(-1);
  const std::int64_t order = op.integer("p", 2);
  if (order != 1 && order != 2) fail<BadGraph>("p must be 1 or 2, got {}", order);
  const Tensor given = as_computed(op[0]);
  const Tensor x = given / unit_along(given, axis);
  return cast(divide_no_nan(x, order == 1 ? sum(abs(x), axis, true) : norm(x, axis, true)),
              op[0].dtype());
}

Values response_normalized(const Op& op) {
  const std::int64_t size = op.integer("size");
  if (size < 1 || size > INT32_MAX) fail<BadGraph>("the size cannot be {}", size);
  const Tensor x = as_computed(channels_last(op[0]));
  const Tensor rows = reshape(square(x), joined({prod(extents_of(x, 0, -1)), extent_of(x, -1), 1}));
  const Tensor means = avg_pool(pad(rows, {{0, 0}, {(size - 1) / 2, size / 2}, {0, 0}}), size, {1});
  const Tensor base = op.real("bias", 1) + op.real("alpha", 1e-4) * reshape(means, shape_of(x));
  return channels_first(cast(x / pow(base, op.real("beta", 0.75)), op[0].dtype()));
}

Values classification_loss(const Op& op) {
  const Tensor scores = channels_last(op[0]);
  const bool ignores = op.find("ignore_index") != nullptr;
  const Tensor counts = ignores ? cast(op[1], int64) != op.integer("ignore_index") : Tensor();
  const Tensor labels = in_range(ignores ? where(counts, op[1], 0) : op[1], extent_of(scores, -1),
                                 Negatives::refused);
  Tensor losses = op.is("SoftmaxCrossEntropyLoss")
                      ? sparse_softmax_cross_entropy(scores, labels)
                      : -squeeze(take_along_axis(scores, expand_dims(labels, -1)), -1);
  losses = as_computed(losses);
  Tensor weights = op.has(2) ? as_computed(gather(op[2], labels)) : filled_like(losses, 1);
  if (op.has(2)) losses = losses * weights;
  if (ignores) {
    losses = where(counts, losses, 0);
    weights = where(counts, weights, 0);
  }
  const int reduction = op.choice("reduction", "mean sum none");
  const Tensor loss = reduction == 0   ? sum(losses) / sum(weights)
                      : reduction == 1 ? sum(losses)
                                       : losses;
  return {cast(loss, op[0].dtype()), op.wants(1) ? channels_first(log_softmax(scores)) : Tensor()};
}

constexpr Rule network_table[] = {
    {"MatMul", product},
    {"Gemm", general_product, "0~"},
    {"Einsum", [](const Op& op) { return einsum(op.text("equation"), op.all()); }},
    {"Det", [](const Op& op) { return det(op[0]); }},
    {"Hardmax LogSoftmax Softmax", over_classes},
    {"BatchNormalization", batch_normalized, "0~ 3"},
    {"LayerNormalization", layer_normalized, "0~ @stash_type|float32~"},
    // ONNX Runtime puts the second in the default domain.
    {"RMSNormalization SimplifiedLayerNormalization", rms_normalized, "1~ float32~"},
    {"GroupNormalization InstanceNormalization", group_normalized, "0~"},
    {"MeanVarianceNormalization", standardized},
    {"LpNormalization", of_unit_length},
    {"LRN", response_normalized},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", classification_loss},
};

}  // namespace

std::span<const Rule> network_rules() { return network_table; }

}  // namespace reel::detail::onnx
