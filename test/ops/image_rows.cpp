// Image ops, against formulas for one pixel.
#include <cmath>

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
  return rows;
}

}  // namespace reel::test
