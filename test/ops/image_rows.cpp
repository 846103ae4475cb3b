// Image ops, against formulas for one pixel.
#include <cmath>
#include <numeric>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

using image::Grid;
using image::Method;

double real(std::size_t number) { return static_cast<double>(number); }

// The value at row y and column x of the image and channel that `at` gives, or `outside`.
double sampled(const XArray& images, const Extents& at, double y, double x, Method method,
               double outside = 0) {
  if (y < 0 || x < 0 || y > real(images.shape()[1] - 1) || x > real(images.shape()[2] - 1)) {
    return outside;
  }
  if (method == Method::nearest) return images(at[0], std::lround(y), std::lround(x), at[3]);
  double total = 0;
  for_each_index({images.shape()[1], images.shape()[2]}, [&](const Extents& i) {
    const double weight =
        std::max(1 - std::abs(y - real(i[0])), 0.0) * std::max(1 - std::abs(x - real(i[1])), 0.0);
    total += weight * images(at[0], i[0], i[1], at[3]);
  });
  return total;
}

// An op whose result is `height` by `width`, with `pixel` giving each element from the inputs.
Row resampled(const std::string& name, Function call, std::size_t height, std::size_t width,
              const std::function<double(const XArray&, const Extents&)>& pixel, Refusal refusal) {
  return {.name = name,
          .call = std::move(call),
          .reference =
              [=](const Tensors& in) {
                const XArray x = to_xarray(in[0]);
                return tabulate({x.shape()[0], height, width, x.shape()[3]},
                                [&](const Extents& at) { return pixel(x, at); });
              },
          .samples = {{noise({2, 3, 4, 2})}},
          .edge_cases = {{noise({0, 3, 4, 2})}, {noise({1, 1, 9, 3})}},
          .refuses = {std::move(refusal)}};
}

Row resize_row(Method method, Grid grid) {
  const auto source = [=](std::size_t i, std::size_t from, std::size_t to) {
    double position = real(i * from) / real(to);
    if (grid == Grid::half_pixel) position = (real(i) + 0.5) * real(from) / real(to) - 0.5;
    if (grid == Grid::corners) position = real(i * (from - 1)) / real(to - 1);
    if (grid == Grid::origin && method == Method::nearest) position = std::floor(position);
    return std::clamp(position, 0.0, real(from - 1));
  };
  return resampled(
      "image::resize",
      [=](const Tensors& in) { return image::resize(in[0], {5, 2}, {method, grid}); }, 5, 2,
      [=](const XArray& x, const Extents& at) {
        return sampled(x, at, source(at[1], x.shape()[1], 5), source(at[2], x.shape()[2], 2),
                       method);
      },
      {{zeros({2, 2})}, "image::resize: needs a rank of at least 3"});
}

// Keys's cubic, or with no `slope` the triangle.
double weight_at(double distance, std::optional<double> slope) {
  const double d = std::abs(distance);
  if (!slope) return std::max(1 - d, 0.0);
  const double a = *slope;
  if (d < 1) return (a + 2) * d * d * d - (a + 3) * d * d + 1;
  return d < 2 ? a * d * d * d - 5 * a * d * d + 8 * a * d - 4 * a : 0;
}

// The weight of each pixel of an axis in the value at `position`. `source` gives the pixel that
// stands at a place, or -1 for none.
std::vector<double> weights_at(double position, std::size_t extent, std::optional<double> slope,
                               double widening, const std::function<int(int place)>& source) {
  std::vector<double> weights(extent);
  for (int place = -40; place < 40; ++place) {
    if (source(place) >= 0)
      weights[source(place)] += weight_at((place - position) / widening, slope);
  }
  return weights;
}

double blended(const XArray& images, const Extents& at, const std::vector<double>& rows,
               const std::vector<double>& columns) {
  double total = 0;
  for_each_index({rows.size(), columns.size()}, [&](const Extents& i) {
    total += rows[i[0]] * columns[i[1]] * images(at[0], i[0], i[1], at[3]);
  });
  return total;
}

Row smooth_resize_row(Method method, bool antialias) {
  const auto slope =
      method == Method::bicubic ? std::optional(antialias ? -0.5 : -0.75) : std::nullopt;
  const auto weights = [=](std::size_t i, std::size_t from, std::size_t to) {
    const double ratio = real(from) / real(to);
    std::vector<double> all = weights_at((real(i) + 0.5) * ratio - 0.5, from, slope,
                                         antialias ? std::max(ratio, 1.0) : 1, [&](int place) {
                                           const int nearest =
                                               std::clamp(place, 0, static_cast<int>(from) - 1);
                                           return antialias && nearest != place ? -1 : nearest;
                                         });
    const double total = std::accumulate(all.begin(), all.end(), 0.0);
    for (double& weight : all) weight /= total;
    return all;
  };
  return resampled(
      "image::resize, smoothly",
      [=](const Tensors& in) {
        return image::resize(in[0], {5, 2}, {method, Grid::half_pixel, antialias});
      },
      5, 2,
      [=](const XArray& x, const Extents& at) {
        return blended(x, at, weights(at[1], x.shape()[1], 5), weights(at[2], x.shape()[2], 2));
      },
      {{zeros({2, 2})}, "image::resize: needs a rank of at least 3"});
}

Row grid_sample_row(const image::SampleOptions& options) {
  const auto weights = [=](double point, std::size_t extent) {
    const int last = static_cast<int>(extent) - 1;
    const double position =
        options.corners ? (point + 1) / 2 * last : ((point + 1) * real(extent) - 1) / 2;
    const auto slope = options.method == Method::bicubic ? std::optional(-0.75) : std::nullopt;
    return weights_at(
        options.method == Method::nearest ? std::nearbyint(position) : position, extent, slope, 1,
        [&](int place) {
          const int gap = options.corners ? 0 : 1;
          while (options.border == image::Border::reflect && (place < 0 || place > last)) {
            place = place < 0 ? -place - gap : 2 * last + gap - place;
          }
          const int nearest = std::clamp(place, 0, last);
          return options.border == image::Border::zeros && nearest != place ? -1 : nearest;
        });
  };
  return {.name = "image::grid_sample",
          .call = [=](const Tensors& in) { return image::grid_sample(in[0], in[1], options); },
          .reference =
              [=](const Tensors& in) {
                const XArray x = to_xarray(in[0]);
                const XArray grid = to_xarray(in[1]);
                return tabulate({x.shape()[0], grid.shape()[1], grid.shape()[2], x.shape()[3]},
                                [&](const Extents& i) {
                                  return blended(x, i,
                                                 weights(grid(i[0], i[1], i[2], 1), x.shape()[1]),
                                                 weights(grid(i[0], i[1], i[2], 0), x.shape()[2]));
                                });
              },
          .samples = {{noise({2, 3, 4, 2}), tensor({{{{-0.875, 0.375}, {1.375, -0.125}}},
                                                    {{{0.125, -1.875}, {0.625, 0.875}}}},
                                                   float64)}},
          .edge_cases = {{noise({0, 3, 4, 2}), noise({0, 1, 2, 2})}},
          .refuses = {{{zeros({1, 2, 2, 1}), zeros({1, 1, 1, 3})},
                       "the grid must have shape [1, 1, 1, 2]"}}};
}

Row affine_grid_row(bool corners) {
  return {.name = "image::affine_grid",
          .call = [=](const Tensors& in) { return image::affine_grid(in[0], {2, 3}, {corners}); },
          .reference =
              [=](const Tensors& in) {
                const XArray moves = to_xarray(in[0]);
                return tabulate({moves.shape()[0], 2, 3, 2}, [&](const Extents& i) {
                  const double y = (real(i[1]) - 0.5) * (corners ? 2 : 1);
                  const double x = (real(i[2]) - 1) * (corners ? 1 : 2. / 3);
                  return moves(i[0], i[3], 0) * x + moves(i[0], i[3], 1) * y + moves(i[0], i[3], 2);
                });
              },
          .samples = {{noise({2, 2, 3})}},
          .refuses = {{{zeros({1, 3, 3})}, "the transforms must have shape [?, 2, 3]"}}};
}

Row crop_row(Method method) {
  return {
      .name = "image::crop_and_resize",
      .call =
          [=](const Tensors& in) {
            return image::crop_and_resize(in[0], in[1], in[2], {3, 1}, {method, 7});
          },
      .reference =
          [=](const Tensors& in) {
            const XArray x = to_xarray(in[0]);
            const XArray boxes = to_xarray(in[1]);
            const auto sources = in[2].to_vector<std::uint64_t>();
            return tabulate({sources.size(), 3, 1, 2}, [&](const Extents& i) {
              const double y = std::lerp(boxes(i[0], 0), boxes(i[0], 2), real(i[1]) / 2);
              return sampled(x, {sources[i[0]], 0, 0, i[3]}, y * 2,
                             (boxes(i[0], 1) + boxes(i[0], 3)) / 2 * 3, method, 7);
            });
          },
      .samples = {{noise({2, 3, 4, 2}),
                   tensor({{0.1, 0.2, 0.8, 0.9}, {1.3, 0.5, 0.05, 0.1}}, float64), tensor({1, 0})}},
      .edge_cases = {{noise({2, 3, 4, 2}), noise({0, 4}), zeros({0}, int32)}},
      .refuses = {{{zeros({1, 2, 2, 1}), zeros({1, 4}), tensor({1})}, "index 1 is out of range"},
                  {{zeros({1, 2, 2, 1}), zeros({2, 4}), tensor({0})},
                   "the boxes must have shape [1, 4]"}}};
}

}  // namespace

Rows image_rows() {
  Rows rows = {
      resampled(
          "image::crop_or_pad", [](const Tensors& in) { return image::crop_or_pad(in[0], {6, 1}); },
          6, 1,
          [](const XArray& x, const Extents& at) {
            return sampled(x, at, real(at[1]) - real((6 - x.shape()[1]) / 2),
                           real((x.shape()[2] - 1) / 2), Method::nearest);
          },
          {{zeros({2})}, "image::crop_or_pad: needs a rank of at least 3"}),
      resampled(
          "image::glimpse",
          [](const Tensors& in) {
            return image::glimpse(
                in[0],
                zeros_like(in[0](Slice{}, 0, Slice{0, 2}, 0)) + tensor({0, 3}, in[0].dtype()),
                {2, 4}, {false, false});
          },
          2, 4,
          [](const XArray& x, const Extents& at) {
            return sampled(x, at, real(at[1]) - 1, real(at[2]) + 1, Method::nearest);
          },
          {{zeros({1, 1, 1, 1, 1})}, "image::glimpse: the images must have shape [?, ?, ?, ?]"}),
      {.name = "image::total_variation",
       .call = [](const Tensors& in) { return image::total_variation(in[0]); },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             XArray totals = xt::zeros<double>({x.shape()[0]});
             for_each_index(extents_of(x), [&](const Extents& i) {
               if (i[1] > 0) totals(i[0]) += std::abs(x[i] - x(i[0], i[1] - 1, i[2], i[3]));
               if (i[2] > 0) totals(i[0]) += std::abs(x[i] - x(i[0], i[1], i[2] - 1, i[3]));
             });
             return to_tensor(totals);
           },
       .samples = {{noise({2, 2, 3, 2})}},
       .edge_cases = {{noise({0, 2, 2, 1})}},
       .refuses = {{{zeros({2, 2})}, "needs a rank of at least 3"}}},
      {.name = "image::standardize",
       .call = [](const Tensors& in) { return image::standardize(in[0]); },
       .reference =
           [](const Tensors& in) {
             const XArray centred = to_xarray(in[0]) - xt::mean(to_xarray(in[0]))();
             return to_tensor(centred / std::sqrt(std::max(xt::sum(centred * centred)(), 1.0) /
                                                  real(centred.size())));
           },
       .samples = {{noise({2, 3, 2})}, {noise({2, 2, 1}, 0, 0.25)}},
       .refuses = {{{zeros({2, 2})}, "needs a rank of at least 3"}}},
      {.name = "image::convert",
       .call =
           [](const Tensors& in) { return image::convert(image::convert(in[0], uint8), float64); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(xt::floor(xt::clip(to_xarray(in[0]), 0, 1) * 255.5) / 255);
           },
       .samples = {{tensor({-1., 0., 0.25, 0.5, 1., 2.}, float64)}},
       .refuses = {{{tensor(true)}, "image::convert: needs a numeric tensor"}},
       .differentiable = false},
      {.name = "image::non_max_suppression",
       .call =
           [](const Tensors& in) {
             return image::non_max_suppression(in[0], in[1], 3, {.max_overlap = 0.25});
           },
       .reference = always(tensor({2, 3, 0})),
       .samples = {{tensor(
                        {{0, 0, 2, 2}, {0, 2, 2, 4}, {2, 5, 0, 3}, {9, 9, 8, 8}, {20, 20, 21, 21}},
                        float64),
                    tensor({2, 3, 5, 4, 1}, float64)}},
       .refuses = {{{zeros({2, 3}), zeros({2})}, "the boxes must have shape [?, 4]"},
                   {{zeros({2, 4}), zeros({3})}, "the scores must have shape [2]"}},
       .differentiable = false},
  };
  for (const Method method : {Method::bilinear, Method::nearest}) {
    rows.push_back(crop_row(method));
    for (const Grid grid : {Grid::origin, Grid::corners, Grid::half_pixel}) {
      rows.push_back(resize_row(method, grid));
    }
  }
  constexpr auto reflect = image::Border::reflect;
  rows.insert(rows.end(),
              {smooth_resize_row(Method::bicubic, false), smooth_resize_row(Method::bicubic, true),
               smooth_resize_row(Method::bilinear, true), grid_sample_row({}),
               grid_sample_row({Method::bicubic, reflect}),
               grid_sample_row({Method::bilinear, reflect, true}),
               grid_sample_row({Method::nearest, image::Border::edge}), affine_grid_row(false),
               affine_grid_row(true)});
  return rows;
}

}  // namespace reel::test
