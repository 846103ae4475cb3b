// Ops that pick by coordinates, and ops that count.
#include <cmath>
#include <map>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

std::size_t position(double index, std::size_t extent) {
  return static_cast<std::size_t>(index < 0 ? index + static_cast<double>(extent) : index);
}

// An op on a [3, 2, 4] tensor, whose result at `at` is `pick(x, at)`.
Row picked(const std::string& name, Tensor (*op)(const Tensor&), const Extents& shape,
           double (*pick)(const XArray&, const Extents&), Refusal refusal) {
  return {.name = name,
          .call = [op](const Tensors& in) { return op(in[0]); },
          .reference =
              [=](const Tensors& in) {
                const XArray x = to_xarray(in[0]);
                return tabulate(shape, [&](const Extents& at) { return pick(x, at); });
              },
          .samples = {{noise({3, 2, 4})}},
          .refuses = {std::move(refusal)},
          .takes_integers = true};
}

// An op on the values of a vector, which have repeats.
Row counting(const std::string& name, Tensor (*op)(const Tensor&),
             std::vector<double> (*count)(const std::vector<double>&),
             std::vector<Refusal> refusals = {}) {
  return {
      .name = name,
      .call = [op](const Tensors& in) { return op(in[0]); },
      .reference = [count](const Tensors& in) { return tensor(count(in[0].to_vector<double>())); },
      .samples = {{tensor({4., 0., 2., 4., 6., 2., 4.}, float64)}},
      .edge_cases = {{noise({0})}, {floor(noise({900}, 0, 9))}},
      .refuses = std::move(refusals),
      .takes_integers = true,
      .differentiable = false};
}

std::vector<double> distinct_values(const std::vector<double>& x) {
  std::map<double, std::vector<double>> places;
  for (std::size_t i = 0; i < x.size(); ++i) places[x[i]].push_back(static_cast<double>(i));
  std::vector<double> result;
  result.reserve(3 * places.size() + x.size());
  for (const auto& [value, found] : places) result.push_back(value);
  for (const auto& [value, found] : places) result.push_back(found[0]);
  for (const auto& [value, found] : places) result.push_back(static_cast<double>(found.size()));
  for (const double value : x) {
    result.push_back(static_cast<double>(std::distance(places.begin(), places.find(value))));
  }
  return result;
}

}  // namespace

Rows selection_rows() {
  return {
      picked(
          "gather of rows", [](const Tensor& x) { return gather(x, tensor({{2, 0}, {2, 2}})); },
          {2, 2, 2, 4},
          [](const XArray& x, const Extents& i) {
            return x(i[0] == 0 && i[1] == 1 ? 0 : 2, i[2], i[3]);
          },
          {{tensor(1.F)}, "gather: axis 0 is out of range"}),
      picked(
          "gather_nd", [](const Tensor& x) { return gather_nd(x, tensor({{2, 0}, {1, 1}})); },
          {2, 4}, [](const XArray& x, const Extents& i) { return x(2 - i[0], i[0], i[1]); },
          {{zeros({3, 1})}, "gather_nd: index 1 is out of range for an extent of 1"}),
      picked(
          "scatter_nd",
          [](const Tensor& x) {
            return scatter_nd(x, tensor({{2, 0}, {2, 0}}), x(0), Combine::add);
          },
          {3, 2, 4},
          [](const XArray& x, const Extents& i) {
            return x[i] + (i[0] == 2 && i[1] == 0 ? x(0, 0, i[2]) + x(0, 1, i[2]) : 0);
          },
          {{zeros({3})}, "scatter_nd: the rows of int32[2, 2] are not coordinates in float32[3]"}),
      picked(
          "adjacent index tensors",
          [](const Tensor& x) { return x(Slice{1}, tensor({{1}, {0}}), tensor({0, 1, 2})); },
          {2, 2, 3}, [](const XArray& x, const Extents& i) { return x(i[0] + 1, 1 - i[1], i[2]); },
          {{zeros({3, 3})}, "there are more indices than axes of float32[3, 3]"}),
      picked(
          "separate index tensors",
          [](const Tensor& x) { return x(newaxis, tensor({2, 1, 0}), Slice{}, -1); }, {3, 1, 2},
          [](const XArray& x, const Extents& i) { return x(2 - i[0], i[2], 3); },
          {{zeros({2, 2, 2})}, "index 2 is out of range"}),
      picked(
          "a mask of two axes",
          [](const Tensor& x) {
            return x(tensor({{0, 1}, {0, 0}, {1, 0}}, boolean), Slice{.step = 2});
          },
          {2, 2}, [](const XArray& x, const Extents& i) { return x(2 * i[0], 1 - i[0], 2 * i[1]); },
          {{zeros({2, 3, 1})}, "the mask must have shape [2, 3]"}),
      picked(
          "with_slice by index tensors",
          [](const Tensor& x) {
            return with_slice(x, {tensor({0, 2}), Slice{}, tensor({3, 1})}, x(1, Slice{}, 0));
          },
          {3, 2, 4},
          [](const XArray& x, const Extents& i) {
            return i[0] != 1 && i[0] + i[2] == 3 ? x(1, i[1], 0) : x[i];
          },
          {{zeros({3, 1, 3})}, "with_slice: index 3 is out of range"}),
      picked(
          "reverse_sequence",
          [](const Tensor& x) {
            return reverse_sequence(transpose(x, {0, 2, 1}), tensor({0, 2, 4}));
          },
          {3, 4, 2},
          [](const XArray& x, const Extents& i) {
            return x(i[0], i[2], i[1] < 2 * i[0] ? 2 * i[0] - 1 - i[1] : i[1]);
          },
          {{zeros({3, 1, 3})}, "reverse_sequence: a length is negative, or past"}),
      {.name = "take_along_axis",
       .call = [](const Tensors& in) { return take_along_axis(in[0], in[1], 1); },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             const XArray indices = to_xarray(in[1]);
             return tabulate({x.shape()[0], indices.shape()[1], x.shape()[2]},
                             [&](const Extents& i) {
                               return x(i[0], position(indices(i[0], i[1], 0), x.shape()[1]), i[2]);
                             });
           },
       .samples = {{noise({2, 3, 2}), tensor({{{2}, {2}}, {{-1}, {0}}})}},
       .edge_cases = {{noise({0, 3, 2}), zeros({0, 2, 1}, int32)}},
       .refuses = {{{zeros({2, 2}), tensor({0})}, "differ in rank"}},
       .takes_integers = true},
      {.name = "argwhere",
       .call = [](const Tensors& in) { return argwhere(in[0]); },
       .reference = always(tensor({{0, 1}, {1, 0}, {1, 2}})),
       .samples = {{tensor({{0., 1., 0.}, {2., 0., 1.5}}, float64)}},
       .takes_integers = true,
       .differentiable = false},
      {.name = "in_top_k",
       .call = [](const Tensors& in) { return in_top_k(in[0], in[1], 2); },
       .reference = always(tensor({false, true, true, false})),
       .samples = {{tensor({{1.F, 2.F, 3.F}, {2.F, 2.F, 3.F}, {3.F, 2.F, 1.F}, {9.F, nan, 0.F}},
                           float64),
                    tensor({0, 0, 1, 0})}},
       .refuses = {{{zeros({1, 3}), tensor({3})}, "in_top_k: "}},
       .differentiable = false},
      {.name = "check_finite",
       .call = [](const Tensors& in) { return check_finite(in[0], "the loss"); },
       .reference = [](const Tensors& in) { return in[0]; },
       .samples = {{noise({2, 3})}},
       .edge_cases = {{noise({0})}},
       .refuses = {{{tensor({1.F, inf})}, "the loss: float32[2] holds a NaN or an infinity"}}},
      {.name = "clip_by_global_norm",
       .call = [](const Tensors& in) { return end_to_end(clip_by_global_norm(in, 1.5).tensors); },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(end_to_end(in));
             return to_tensor(x * std::min(1.0, 1.5 / std::sqrt(xt::sum(x * x)())));
           },
       .samples = {{noise({2, 2}, 1, 2), noise({3})}, {noise({2}, 0, 0.5), noise({}, 0, 0.5)}},
       .refuses = {{{tensor(1)}, "global_norm: needs a floating-point tensor"}}},
      counting(
          "unique",
          [](const Tensor& x) {
            const Unique found = unique(x);
            return end_to_end({found.values, found.first, found.counts, found.inverse});
          },
          distinct_values),
      counting(
          "isin and flatnonzero",
          [](const Tensor& x) { return flatnonzero(isin(x, tensor({5, 2, 0}, x.dtype()))); },
          [](const std::vector<double>& x) {
            std::vector<double> found;
            for (std::size_t i = 0; i < x.size(); ++i) {
              if (x[i] == 5 || x[i] == 2 || x[i] == 0) found.push_back(static_cast<double>(i));
            }
            return found;
          }),
      counting(
          "bincount",
          [](const Tensor& x) { return bincount(cast(x, int32), {.weights = x, .min_length = 2}); },
          [](const std::vector<double>& x) {
            std::vector<double> bins(2);
            for (const double value : x) {
              bins.resize(std::max(bins.size(), static_cast<std::size_t>(value) + 1));
              bins[static_cast<std::size_t>(value)] += value;
            }
            return bins;
          },
          {{{tensor({-1.F})}, "bincount: index -1 is out of range"}}),
      counting(
          "histogram",
          [](const Tensor& x) { return histogram(x, {.bins = 2, .low = 2, .high = 6}); },
          [](const std::vector<double>& x) {
            std::vector<double> bins(2);
            for (const double value : x) {
              bins[value < 4 ? 0 : 1] += value >= 2 && value <= 6 ? 1 : 0;
            }
            return bins;
          },
          {{{tensor({true})}, "histogram: needs a numeric tensor"}}),
  };
}

}  // namespace reel::test
