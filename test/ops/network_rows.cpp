// Products, windows, norms and losses, against plain loops.
#include <cmath>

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
  if (options.transpose_a) a = swapped(a);
  if (options.transpose_b) b = swapped(b);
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
    for (std::size_t k = 0; k < depth; ++k) sum += row[k] * column[k * columns];
    c.data()[at] = sum;
  }
  return c;
}

Row matmul_row(const MatmulOptions& options) {
  const auto operands = [&](Shape a, Shape b) {
    for (auto [shape, transposed] :
         {std::pair(&a, options.transpose_a), std::pair(&b, options.transpose_b)}) {
      const Shape before = *shape;
      if (transposed) shape->set(-1, before[-2]);
      if (transposed) shape->set(-2, before[-1]);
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

struct Geometry {
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  bool same = false;
  std::int64_t before = 0;
  std::int64_t after = 0;

  Padding padding() const {
    if (before + after != 0) return {{before, after}, {before, after}};
    return same ? Padding::same : Padding::valid;
  }
};

// Calls `visit(index in the result, index in x, index in the window)` for each cell inside x. The
// first two have a last item, for the channel, left at 0.
template <class Visit>
XArray slide(const XArray& x, const Extents& window, const Geometry& g, std::size_t channels,
             double start, const Visit& visit) {
  Extents places{x.shape()[0]};
  std::vector<std::int64_t> before;
  for (std::size_t axis = 0; axis < window.size(); ++axis) {
    const auto extent = static_cast<std::int64_t>(x.shape()[axis + 1]);
    const std::int64_t reach = (static_cast<std::int64_t>(window[axis]) - 1) * g.dilation + 1;
    const std::int64_t count = g.same ? (extent + g.stride - 1) / g.stride
                                      : (extent + g.before + g.after - reach) / g.stride + 1;
    before.push_back(g.same ? std::max<std::int64_t>((count - 1) * g.stride + reach - extent, 0) / 2
                            : g.before);
    places.push_back(count);
  }
  places.push_back(channels);
  XArray y = xt::zeros<double>(places) + start;
  places.back() = 1;
  for_each_index(places, [&](const Extents& place) {
    for_each_index(window, [&](const Extents& cell) {
      Extents source = place;
      for (std::size_t axis = 0; axis < window.size(); ++axis) {
        source[axis + 1] = place[axis + 1] * g.stride + cell[axis] * g.dilation - before[axis];
        if (source[axis + 1] >= x.shape()[axis + 1]) return;
      }
      visit(&y[place], &x[source], cell);
    });
  });
  return y;
}

Row conv_row(const Geometry& g, std::vector<Tensors> samples,
             std::vector<Tensors> edge_cases = {}) {
  const auto reference = [g](const Tensors& in) {
    const XArray x = to_xarray(in[0]);
    const XArray filter = to_xarray(in[1]);
    const Extents window(filter.shape().begin(), filter.shape().end() - 2);
    const std::size_t inputs = filter.shape()[window.size()];
    const std::size_t outputs = filter.shape().back();
    const std::size_t per_group = outputs / (x.shape().back() / inputs);
    return to_tensor(
        slide(x, window, g, outputs, 0, [&](double* y, const double* pixel, Extents cell) {
          cell.resize(cell.size() + 2);
          const double* weights = &filter[cell];
          for (std::size_t o = 0; o < outputs; ++o) {
            for (std::size_t i = 0; i < inputs; ++i) {
              y[o] += pixel[o / per_group * inputs + i] * weights[i * outputs + o];
            }
          }
        }));
  };
  return {.name = "conv",
          .call =
              [g](const Tensors& in) {
                return conv(in[0], in[1], {g.stride, g.padding(), g.dilation});
              },
          .reference = reference,
          .samples = std::move(samples),
          .edge_cases = std::move(edge_cases),
          .refuses = {{{zeros({1, 5, 5, 3}), zeros({1, 1, 2, 4})},
                       "has 3 channels, but filter [1, 1, 2, 4] takes 2"},
                      {{zeros({5, 5, 3}), zeros({1, 1, 3, 4})}, "need an input of rank 4"}}};
}

Row pool_row(std::int64_t window, const Geometry& g, std::vector<Tensors> samples) {
  const auto reference = [=](const Tensors& in) {
    const XArray x = to_xarray(in[0]);
    const std::size_t channels = x.shape().back();
    return to_tensor(slide(x, Extents(x.dimension() - 2, window), g, channels, -inf,
                           [&](double* y, const double* pixel, const Extents&) {
                             for (std::size_t c = 0; c < channels; ++c) {
                               y[c] = pixel[c] > y[c] || std::isnan(pixel[c]) ? pixel[c] : y[c];
                             }
                           }));
  };
  return {
      .name = "max_pool",
      .call = [=](const Tensors& in) { return max_pool(in[0], window, {g.stride, g.padding()}); },
      .reference = reference,
      .samples = std::move(samples),
      .edge_cases = {{noise({0, 4, 4, 2})},
                     {noise({3, 40, 39, 19})},
                     {full({1, 3, 3, 1}, -inf, float64)},
                     {with_slice(noise({1, 4, 4, 9}), {0, 1, Slice{.step = 3}}, nan)}},
      .refuses = {{{zeros({4, 4})}, "max_pool: needs rank 3, 4 or 5"}}};
}

XArray log_probabilities(const XArray& logits) {
  XArray result = logits;
  const std::size_t width = logits.shape().back();
  for (std::size_t start = 0; start < result.size(); start += width) {
    const std::span row(result.data() + start, width);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const double x : row) sum += std::exp(x - largest);
    for (double& x : row) x = x - largest - std::log(sum);
  }
  return result;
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

}  // namespace

Rows network_rows() {
  return {
      matmul_row({}),
      matmul_row({.transpose_a = true}),
      matmul_row({.transpose_b = true}),
      matmul_row({true, true}),
      conv_row({},
               {{noise({2, 4, 3, 2}), noise({2, 3, 2, 3})},
                {noise({1, 5, 2}), noise({3, 2, 2})},
                {noise({1, 3, 2, 3, 1}), noise({2, 1, 2, 1, 2})}},
               {{noise({0, 4, 4, 2}), noise({3, 3, 2, 3})},
                {noise({3, 37, 36, 3}), noise({3, 3, 3, 17})}}),
      conv_row({.stride = 2, .same = true}, {{noise({1, 4, 5, 2}), noise({3, 2, 2, 2})},
                                             {noise({2, 3, 3, 4}), noise({2, 2, 2, 4})}}),
      conv_row({.dilation = 2, .before = 1, .after = 2},
               {{noise({1, 3, 4, 2}), noise({2, 2, 1, 4})}}),
      pool_row(2, {.stride = 2},
               {{noise({2, 4, 5, 2})}, {noise({1, 6, 3})}, {noise({1, 2, 4, 2, 1})}}),
      pool_row(3, {.stride = 2, .same = true}, {{noise({1, 4, 5, 2})}}),
      pool_row(2, {.before = 1}, {{noise({1, 3, 3, 2})}}),
      softmax_row("softmax", softmax,
                  [](const XArray& x) -> XArray { return xt::exp(log_probabilities(x)); }),
      softmax_row("log_softmax", log_softmax, log_probabilities),
      {.name = "sparse_softmax_cross_entropy",
       .call = [](const Tensors& in) { return sparse_softmax_cross_entropy(in[0], in[1]); },
       .reference =
           [](const Tensors& in) {
             const XArray logs = log_probabilities(to_xarray(in[0]));
             XArray losses = to_xarray(in[1]);
             for (std::size_t i = 0; i < losses.size(); ++i) {
               losses.data()[i] = -logs.data()[i * logs.shape().back() +
                                               static_cast<std::size_t>(losses.data()[i])];
             }
             return to_tensor(losses);
           },
       .samples = {{noise({3, 4}), tensor({0, 3, 1})},
                   {noise({2, 1, 3}), tensor({{2}, {0}}, uint8)}},
       .edge_cases = {{tensor({{0.F, 0.F, -inf}, {1000.F, 0.F, 0.F}}, float64), tensor({0, 1})},
                      {noise({0, 3}), zeros({0}, int64)}},
       .refuses = {{{zeros({2, 3}), tensor({0, 3})},
                    "label 3 (at position 1) is not one of the 3 classes"},
                   {{zeros({2, 3}), tensor({0})}, "the labels must have shape [2], got int32[1]"}}},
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
