// Products, attention, norms and losses, against plain loops.
#include <cmath>
#include <map>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

XArray product(XArray a, XArray b, const MatmulOptions& options) {
  const auto swapped = [](const XArray& x) -> XArray {
    Extents order(x.dimension());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[order.size() - 1], order[order.size() - 2]);
    return xt::transpose(x, order);
  };
  if (options.transpose_a) {
    a = swapped(a);
  }
  if (options.transpose_b) {
    b = swapped(b);
  }
  const std::size_t rows = a.shape()[a.dimension() - 2];
  const std::size_t depth = a.shape().back();
  const std::size_t columns = b.shape().back();
  Extents batch = extents_of(a.dimension() >= b.dimension() ? a : b);
  batch.resize(batch.size() - 2);
  const auto with = [&](std::size_t height, std::size_t width) {
    Extents extents = batch;
    extents.insert(extents.end(), {height, width});
    return extents;
  };
  const XArray left = xt::broadcast(a, with(rows, depth));
  const XArray right = xt::broadcast(b, with(depth, columns));
  XArray c = xt::zeros<double>(with(rows, columns));
  for (std::size_t at = 0; at < c.size(); ++at) {
    const double* row = left.data() + at / columns * depth;
    const double* column = right.data() + at / columns / rows * depth * columns + at % columns;
    double sum = 0;
    for (std::size_t k = 0; k < depth; ++k) {
      sum += row[k] * column[k * columns];
    }
    c.data()[at] = sum;
  }
  return c;
}

Row matmul_row(const MatmulOptions& options) {
  const auto operands = [&](Shape a, Shape b) {
    for (auto [shape, transposed] :
         {std::pair(&a, options.transpose_a), std::pair(&b, options.transpose_b)}) {
      const Shape before = *shape;
      if (transposed) {
        shape->set(-1, before[-2]);
      }
      if (transposed) {
        shape->set(-2, before[-1]);
      }
    }
    return Tensors{noise(a, -1, 1), noise(b, -1, 1)};
  };
  return {.name = "matmul",
          .call = [=](const Tensors& in) { return matmul(in[0], in[1], options); },
          .reference =
              [=](const Tensors& in) {
                return to_tensor(product(to_xarray(in[0]), to_xarray(in[1]), options));
              },
          .samples = {operands({2, 3}, {3, 4}), operands({2, 2, 3}, {3, 2}),
                      operands({2, 3}, {2, 3, 2}), operands({2, 2, 1, 3}, {2, 1, 3, 2})},
          .edge_cases = {operands({2, 0}, {0, 3}), operands({0, 2}, {2, 3}),
                         operands({1, 300}, {300, 70}), operands({125, 19}, {19, 275})},
          .refuses = {{operands({2, 3}, {4, 5}), "inner sizes 3 and 4 differ"},
                      {{tensor(1.), zeros({1, 1})}, "as matrices"}},
          .takes_integers = true};
}

XArray log_probabilities(const XArray& logits) {
  XArray result = logits;
  const std::size_t width = logits.shape().back();
  for (std::size_t start = 0; start < result.size(); start += width) {
    const std::span row(result.data() + start, width);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const double x : row) {
      sum += std::exp(x - largest);
    }
    for (double& x : row) {
      x = x - largest - std::log(sum);
    }
  }
  return result;
}

Tensor cross_entropy_reference(const Tensors& in) {
  const XArray logs = log_probabilities(to_xarray(in[0]));
  XArray losses = to_xarray(in[1]);
  for (std::size_t i = 0; i < losses.size(); ++i) {
    losses.data()[i] =
        -logs.data()[i * logs.shape().back() + static_cast<std::size_t>(losses.data()[i])];
  }
  return to_tensor(losses);
}

Row softmax_row(const std::string& name, Tensor (*op)(const Tensor&),
                XArray (*formula)(const XArray&)) {
  return {
      .name = name,
      .call = [op](const Tensors& in) { return op(in[0]); },
      .reference = [formula](const Tensors& in) { return to_tensor(formula(to_xarray(in[0]))); },
      .samples = {{noise({5})}, {noise({2, 2, 3})}},
      .edge_cases =
          {{noise({0, 3})},
           {noise({3, 0})},
           {noise({70, 131})},
           {noise({2, 5000})},
           {tensor(
               {{1000.F, 1000.F, -inf}, {0.F, -200.F, 1.F}, {-inf, -inf, -inf}, {1.F, nan, 2.F}},
               float64)}},
      .refuses = {{{tensor(1.)}, name + ": needs at least one axis"}}};
}

// The output plus the statistics, so that each of the three has a gradient.
Tensor normalized(const Tensors& in) {
  XArray x = to_xarray(in[0]);
  const XArray scale = to_xarray(in[1]);
  const XArray offset = to_xarray(in[2]);
  const std::size_t channels = scale.size();
  const std::size_t rows = x.size() / channels;
  for (std::size_t c = 0; c < channels; ++c) {
    double centre = 0;
    double variance = 0;
    for (std::size_t i = c; i < x.size(); i += channels) {
      centre += x.data()[i] / static_cast<double>(rows);
    }
    for (std::size_t i = c; i < x.size(); i += channels) {
      variance += std::pow(x.data()[i] - centre, 2) / static_cast<double>(rows);
    }
    for (std::size_t i = c; i < x.size(); i += channels) {
      x.data()[i] = (x.data()[i] - centre) / std::sqrt(variance + 0.01) * scale(c) + offset(c) +
                    centre + 2 * variance;
    }
  }
  return to_tensor(x);
}

// Normalizes together the elements whose indices have the same `group`.
Tensor normalized_within(const Tensors& in, const std::function<Extents(Extents)>& group) {
  const XArray x = to_xarray(in[0]);
  std::map<Extents, std::vector<double>> members;
  for_each_index(extents_of(x), [&](const Extents& at) { members[group(at)].push_back(x[at]); });
  const XArray standard = to_xarray(tabulate(extents_of(x), [&](const Extents& at) {
    const XArray peers = to_xarray(tensor(members[group(at)]));
    const double centre = xt::mean(peers)();
    return (x[at] - centre) / std::sqrt(xt::mean(xt::square(peers - centre))() + 0.01);
  }));
  return to_tensor(standard * to_xarray(in[1]) + to_xarray(in[2]));
}

// The inputs are the query, key, value and bias, of rank 3, and the mask, if there is one.
Row attention_row(bool causal, const Tensor& mask) {
  const auto reference = [=](const Tensors& in) {
    const XArray value = to_xarray(in[2]);
    const auto depth = static_cast<double>(in[0].shape()[-1]);
    XArray weights = xt::exp(product(to_xarray(in[0]), to_xarray(in[1]), {.transpose_b = true}) /
                                 std::sqrt(depth) +
                             to_xarray(in[3]));
    if (mask.defined()) {
      weights *= to_xarray(mask);
    }
    for_each_index(extents_of(weights),
                   [&](const Extents& i) { weights[i] *= causal && i[2] > i[1] ? 0 : 1; });
    const XArray totals = xt::sum(weights, {2}, xt::keep_dims);
    return to_tensor(product(weights / xt::maximum(totals, 1e-300), value, {}));
  };
  return {
      .name = "attention",
      .call =
          [=](const Tensors& in) { return attention(in[0], in[1], in[2], {mask, in[3], causal}); },
      .reference = reference,
      .samples = {{noise({2, 3, 2}), noise({1, 3, 2}), noise({2, 3, 1}), noise({3})}},
      .edge_cases = {{noise({0, 3, 2}), noise({0, 3, 2}), noise({0, 3, 1}), noise({3})}},
      .refuses = {
          {{zeros({3, 2}), zeros({3, 4}), zeros({3, 1}), zeros({})}, "do not fit each other"}}};
}

Row plain_attention_row(bool causal) {
  return {
      .name = "attention",
      .call = [=](const Tensors& in) { return attention(in[0], in[1], in[2], {.causal = causal}); },
      .reference =
          [biased = attention_row(causal, {}).reference](const Tensors& in) {
            return biased({in[0], in[1], in[2], zeros({}, in[0].dtype())});
          },
      .samples = {{noise({2, 3, 2}), noise({2, 4, 2}), noise({2, 4, 1})}},
      .edge_cases = {{noise({2, 0, 2}), noise({2, 4, 2}), noise({2, 4, 1})}}};
}

// Four query heads on two of keys, in a cache of which three positions in four are filled.
Row cached_attention_row(bool causal) {
  const Tensor mask = causal ? tensor({{1, 1, 0, 0}, {1, 1, 1, 0}}, boolean) : arange(4) < 3;
  return {.name = "attention",
          .call =
              [=](const Tensors& in) {
                return attention(in[0], in[1], in[2], {.causal = causal, .length = tensor(3)});
              },
          .reference =
              [biased = attention_row(false, mask).reference](const Tensors& in) {
                const auto shared = [](const Tensor& x) {
                  return gather(x(0), tensor({0, 0, 1, 1}));
                };
                return biased({in[0](0), shared(in[1]), shared(in[2]), zeros({}, in[0].dtype())})(
                    newaxis);
              },
          .samples = {{noise({1, 4, 2, 2}), noise({1, 2, 4, 2}), noise({1, 2, 4, 1})}},
          .follows_shapes = false};
}

Row attention_dropout_row() {
  return {.name = "attention",
          .call =
              [](const Tensors& in) {
                return attention(in[0], in[1], in[2], {.dropout = 0.25, .seed = random::key(7)});
              },
          .reference =
              [plain = plain_attention_row(false).reference](const Tensors& in) {
                const Tensor weights = plain({in[0], in[1], eye(5, float64)(newaxis)});
                const Tensor kept = random::uniform({2, 3, 5}, {.seed = random::key(7)}) >= 0.25;
                return to_tensor(
                    product(to_xarray(weights) * to_xarray(kept) / 0.75, to_xarray(in[2]), {}));
              },
          .samples = {{noise({1, 3, 2}), noise({1, 5, 2}), noise({2, 5, 2})}}};
}

// The inputs are rows of 5 elements, their positions, and the frequencies of two pairs.
Row rotary_row(bool interleaved) {
  const auto reference = [=](const Tensors& in) {
    const XArray x = to_xarray(in[0]);
    const XArray positions = to_xarray(in[1]);
    const XArray frequencies = to_xarray(in[2]);
    return tabulate(extents_of(x), [&](Extents at) {
      const std::size_t i = at.back();
      const double own = x[at];
      if (i == 4) return own;
      const bool is_second = (interleaved ? i % 2 : i / 2) == 1;
      const double angle = positions(at[1]) * frequencies(interleaved ? i / 2 : i % 2);
      at.back() = i ^ (interleaved ? 1 : 2);
      return own * std::cos(angle) + (is_second ? 1 : -1) * x[at] * std::sin(angle);
    });
  };
  return {.name = "rotary",
          .call =
              [=](const Tensors& in) {
                return rotary(in[0], in[1],
                              {.frequencies = reshape(in[2], {2}), .interleaved = interleaved});
              },
          .reference = reference,
          .samples = {{noise({2, 3, 5}), noise({3}), noise({2})}},
          .edge_cases = {{noise({0, 3, 5}), noise({3}), noise({2})}},
          .refuses = {{{zeros({2, 3}), zeros({2}), zeros({2})}, "rotary: cannot turn"},
                      {{zeros({1, 4}), zeros({2}), zeros({2})}, "do not broadcast"}}};
}

}  // namespace

Rows network_rows() {
  return {
      attention_row(false, {}),
      attention_row(true, {}),
      plain_attention_row(false),
      plain_attention_row(true),
      attention_row(true, tensor({{0, 1, 1}, {1, 1, 1}, {1, 0, 1}}, boolean)),
      cached_attention_row(false),
      cached_attention_row(true),
      attention_dropout_row(),
      rotary_row(false),
      rotary_row(true),
      {.name = "rms_norm",
       .call = [](const Tensors& in) { return rms_norm(in[0], in[1], 0.01); },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             const XArray squares = xt::sum(x * x, {x.dimension() - 1}, xt::keep_dims);
             return to_tensor(x / xt::sqrt(squares / x.shape().back() + 0.01) * to_xarray(in[1]));
           },
       .samples = {{noise({2, 3, 5}), noise({5})}},
       .edge_cases = {{noise({0, 5}), noise({5})}, {noise({70, 37}), noise({37})}},
       .refuses = {{{zeros({2, 3}), zeros({2})}, "rms_norm: "}}},
      {.name = "layer_norm",
       .call = [](const Tensors& in) { return layer_norm(in[0], in[1], in[2], 0.01); },
       .reference =
           [](const Tensors& in) {
             return normalized_within(in, [&](const Extents& at) {
               return Extents(at.begin(), at.end() - in[1].rank());
             });
           },
       .samples = {{noise({2, 4}), noise({4}), noise({4})},
                   {noise({2, 3, 2}), noise({3, 2}), noise({3, 2})}},
       .edge_cases = {{noise({0, 2}), noise({2}), noise({2})},
                      {noise({3, 67}), noise({67}), noise({67})}},
       .refuses = {{{zeros({4, 3}), zeros({3}), zeros({1})},
                    "layer_norm: the scale and the offset must have shape [3]"}}},
      {.name = "group_norm",
       .call = [](const Tensors& in) { return group_norm(in[0], 2, in[1], in[2], 0.01); },
       .reference =
           [](const Tensors& in) {
             return normalized_within(
                 in, [](const Extents& at) { return Extents{at[0], at.back() / 3}; });
           },
       .samples = {{noise({2, 6}), noise({6}), noise({6})},
                   {noise({1, 2, 2, 6}), noise({6}), noise({6})}},
       .edge_cases = {{noise({0, 2, 6}), noise({6}), noise({6})},
                      {noise({5, 131, 6}), noise({6}), noise({6})}},
       .refuses = {{{zeros({4, 3}), zeros({3}), zeros({3})}, "is not a multiple of 2"}}},
      {.name = "local_response_norm",
       .call = [](const Tensors& in) { return local_response_norm(in[0], {1, 2, 0.5, 0.75}); },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             return tabulate(extents_of(x), [&](const Extents& i) {
               double squares = 0;
               for (const std::size_t c : {i[2] - 1, i[2], i[2] + 1}) {
                 squares += c < x.shape()[2] ? std::pow(x(i[0], i[1], c), 2) : 0;
               }
               return x[i] / std::pow(2 + 0.5 * squares, 0.75);
             });
           },
       .samples = {{noise({2, 2, 4})}, {noise({1, 2, 1})}},
       .edge_cases = {{noise({0, 2, 4})}},
       .refuses = {{{tensor({1})}, "local_response_norm: needs a floating-point tensor"}}},
      matmul_row({}),
      matmul_row({.transpose_a = true}),
      matmul_row({.transpose_b = true}),
      matmul_row({true, true}),
      softmax_row("softmax", softmax,
                  [](const XArray& x) -> XArray { return xt::exp(log_probabilities(x)); }),
      softmax_row("log_softmax", log_softmax, log_probabilities),
      {.name = "sparse_softmax_cross_entropy",
       .call = [](const Tensors& in) { return sparse_softmax_cross_entropy(in[0], in[1]); },
       .reference = cross_entropy_reference,
       .samples = {{noise({3, 4}), tensor({0, 3, 1})},
                   {noise({2, 1, 3}), tensor({{2}, {0}}, uint8)}},
       .edge_cases = {{tensor({{0.F, 0.F, -inf}, {1000.F, 0.F, 0.F}}, float64), tensor({0, 1})},
                      {noise({0, 3}), zeros({0}, int64)}},
       .refuses = {{{zeros({2, 3}), tensor({0, 3})},
                    "label 3 (at position 1) is not one of the 3 classes"},
                   {{zeros({2, 3}), tensor({0})}, "the labels must have shape [2], got int32[1]"}}},
      {.name = "sparse_softmax_cross_entropy in mixed precision",
       .call =
           [](const Tensors& in) {
             const PrecisionScope mixed(bfloat16);
             return sparse_softmax_cross_entropy(cast(in[0], bfloat16), in[1]);
           },
       .reference = cross_entropy_reference,
       .samples = {{round(noise({3, 4}) * 16) / 16, tensor({0, 3, 1})}},
       .differentiable = false,
       .tolerance = 1e-6},
      {.name = "softmax_cross_entropy",
       .call = [](const Tensors& in) { return softmax_cross_entropy(in[0], in[1]); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(
                 -xt::sum(to_xarray(in[1]) * log_probabilities(to_xarray(in[0])), {1}));
           },
       .samples = {{noise({2, 3}), tensor({{0.25, 0.75, 0.}, {0., 0., 1.}}, float64)}},
       .refuses = {{{zeros({2, 3}), zeros({3})}, "the labels must have shape [2, 3]"}}},
      {.name = "sigmoid_cross_entropy",
       .call = [](const Tensors& in) { return sigmoid_cross_entropy(in[0], in[1]); },
       .reference =
           [](const Tensors& in) {
             const XArray p = 1 / (1 + xt::exp(-to_xarray(in[0])));
             const XArray labels = to_xarray(in[1]);
             return to_tensor(-labels * xt::log(p) - (1 - labels) * xt::log(1 - p));
           },
       .samples = {{tensor({0., -1.5, 2.}, float64), noise({3}, 0, 1)}},
       .refuses = {{{zeros({2, 1}), zeros({2})}, "the labels must have shape [2, 1]"}}},
      {.name = "batch_norm",
       .call =
           [](const Tensors& in) {
             const BatchNormResult result = batch_norm(in[0], in[1], in[2], 0.01);
             return result.output + result.mean + 2 * result.variance;
           },
       .reference = normalized,
       .samples = {{noise({5, 3}), noise({3}), noise({3})},
                   {noise({2, 2, 3, 2}), noise({2}), noise({2})}},
       .edge_cases = {{noise({1, 2}), noise({2}), noise({2})},
                      {noise({0, 2}), noise({2}), noise({2})},
                      {noise({3, 1201, 19}), noise({19}), noise({19})}},
       .refuses = {{{zeros({4, 3}), zeros({2}), zeros({3})},
                    "the scale and the offset must have shape [3]"}}},
  };
}

}  // namespace reel::test
