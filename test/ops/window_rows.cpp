// Convolutions, pooling and blocks of pixels, against plain loops.
#include <cmath>
#include <map>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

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

Row average_row(std::int64_t window, const Geometry& g, std::vector<Tensors> samples) {
  const auto reference = [=](const Tensors& in) {
    const auto sums = [&](const XArray& x) {
      const std::size_t channels = x.shape().back();
      return slide(x, Extents(x.dimension() - 2, window), g, channels, 0,
                   [&](double* y, const double* pixel, const Extents&) {
                     for (std::size_t c = 0; c < channels; ++c) y[c] += pixel[c];
                   });
    };
    return to_tensor(sums(to_xarray(in[0])) / sums(xt::ones_like(to_xarray(in[0]))));
  };
  return {
      .name = "avg_pool",
      .call = [=](const Tensors& in) { return avg_pool(in[0], window, {g.stride, g.padding()}); },
      .reference = reference,
      .samples = std::move(samples),
      .edge_cases = {{noise({0, 4, 4, 2})}, {noise({3, 40, 39, 19})}},
      .refuses = {{{zeros({4, 4})}, "avg_pool: needs rank 3, 4 or 5"}}};
}

// Adds each pixel of x, times the filter, to a result of `extents`.
Row transposed_row(const Geometry& g, const Extents& extents,
                   const std::optional<Sizes>& shape = {}) {
  const auto reference = [=](const Tensors& in) {
    const XArray x = to_xarray(in[0]);
    const XArray filter = to_xarray(in[1]);
    XArray y = xt::zeros<double>(extents);
    std::map<const double*, std::size_t> windows;
    slide(y, {3, 2}, g, 1, 0, [&](const double* window, const double* pixel, const Extents& cell) {
      const std::size_t number = windows.emplace(window, windows.size()).first->second;
      for_each_index({2, 3}, [&](const Extents& c) {
        y.data()[pixel - y.data() + c[0]] +=
            x.data()[number * 3 + c[1]] * filter(cell[0], cell[1], c[0], c[1]);
      });
    });
    return to_tensor(y);
  };
  return {.name = "conv_transpose",
          .call =
              [=](const Tensors& in) {
                return conv_transpose(in[0], in[1], {g.stride, g.padding(), g.dilation, shape});
              },
          .reference = reference,
          .samples = {{noise({1, 2, 3, 3}), noise({3, 2, 2, 3})}},
          .refuses = {{{zeros({1, 2, 3, 4}), zeros({3, 2, 2, 3})},
                       "conv_transpose: the input must have shape [1, 2, 3, 3]"}}};
}

// Blocks of 2 by 3 pixels, and their way back.
Rows block_rows(const std::string& name, Tensor (*there)(const Tensor&, const PerAxis&),
                Tensor (*back)(const Tensor&, const PerAxis&), bool to_batch) {
  const auto reference = [=](const Tensors& in) {
    const XArray x = to_xarray(in[0]);
    const Extents e = extents_of(x);
    return tabulate({e[0] * (to_batch ? 6 : 1), e[1] / 2, e[2] / 3, e[3] * (to_batch ? 1 : 6)},
                    [&](const Extents& i) {
                      const std::size_t place = to_batch ? i[0] / e[0] : i[3] / e[3];
                      return x(i[0] % e[0], 2 * i[1] + place / 3, 3 * i[2] + place % 3,
                               i[3] % e[3]);
                    });
  };
  const Row forward{.name = name,
                    .call = [=](const Tensors& in) { return there(in[0], {2, 3}); },
                    .reference = reference,
                    .samples = {{noise({2, 4, 3, 2})}},
                    .edge_cases = {{noise({0, 2, 3, 1})}, {noise({3, 4, 9, 5})}},
                    .refuses = {{{zeros({1, 4, 4, 1})},
                                 name + ": axis 2 of float32[1, 4, 4, 1] is not a multiple of 3"}},
                    .takes_integers = true};
  Row round_trip = forward;
  round_trip.call = [=](const Tensors& in) { return back(there(in[0], {2, 3}), {2, 3}); };
  round_trip.reference = [](const Tensors& in) { return in[0]; };
  return {forward, round_trip};
}

}  // namespace

Rows window_rows() {
  Rows rows = {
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
      average_row(2, {.stride = 2},
                  {{noise({2, 4, 5, 2})}, {noise({1, 6, 3})}, {noise({1, 2, 4, 2, 1})}}),
      average_row(3, {.stride = 2, .same = true}, {{noise({1, 4, 5, 2})}}),
      transposed_row({.stride = 2}, {1, 5, 6, 2}),
      transposed_row({.stride = 2, .same = true}, {1, 4, 6, 2}),
      transposed_row({.stride = 2, .same = true}, {1, 3, 5, 2}, Sizes{1, 3, 5, 2}),
      transposed_row({.dilation = 2, .before = 1, .after = 1}, {1, 4, 3, 2}),
      {.name = "depthwise_conv",
       .call =
           [](const Tensors& in) {
             return depthwise_conv(in[0], in[1], {.padding = Padding::same});
           },
       .reference =
           [](const Tensors& in) {
             const XArray filter = to_xarray(in[1]);
             return to_tensor(slide(to_xarray(in[0]), {2, 2}, {.same = true}, 6, 0,
                                    [&](double* y, const double* pixel, const Extents& cell) {
                                      for (std::size_t o = 0; o < 6; ++o) {
                                        y[o] +=
                                            pixel[o / 2] * filter(cell[0], cell[1], o / 2, o % 2);
                                      }
                                    }));
           },
       .samples = {{noise({1, 3, 2, 3}), noise({2, 2, 3, 2})}},
       .edge_cases = {{noise({0, 3, 2, 3}), noise({2, 2, 3, 2})}},
       .refuses = {{{zeros({1, 3, 3, 2}), zeros({2, 2, 1, 2})},
                    "the filter must have shape [2, 2, 2, 2]"}}},
      {.name = "patches",
       .call = [](const Tensors& in) { return patches(in[0], {2, 3}, {2, Padding::same}); },
       .reference =
           [](const Tensors& in) {
             const std::size_t channels = in[0].shape()[-1];
             return to_tensor(
                 slide(to_xarray(in[0]), {2, 3}, {.stride = 2, .same = true}, 6 * channels, 0,
                       [&](double* y, const double* pixel, const Extents& cell) {
                         std::copy_n(pixel, channels, y + (cell[0] * 3 + cell[1]) * channels);
                       }));
           },
       .samples = {{noise({2, 3, 4, 2})}, {noise({1, 2, 3, 1})}},
       .edge_cases = {{noise({0, 4, 4, 2})}, {noise({17, 40, 39, 3})}},
       .refuses = {{{zeros({1, 4, 1})}, "patches: 2 sizes were given for 1 spatial axes"}}},
  };
  std::ranges::move(block_rows("space_to_depth", space_to_depth, depth_to_space, false),
                    std::back_inserter(rows));
  std::ranges::move(block_rows("space_to_batch", space_to_batch, batch_to_space, true),
                    std::back_inserter(rows));
  return rows;
}

}  // namespace reel::test
