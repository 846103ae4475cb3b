// Reductions, and ops that rearrange elements.
#include <cmath>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

using Fold = std::function<double(const std::vector<double>&)>;

// Gathers the elements that go into each result, and folds them.
Tensor folded(const Tensor& input, const std::vector<int>& axes, bool keepdims, const Fold& fold) {
  const XArray x = to_xarray(input);
  Extents kept = extents_of(x);
  Extents reduced(kept.size(), 1);
  for (const int axis : axes) {
    std::swap(kept[(axis + kept.size()) % kept.size()],
              reduced[(axis + kept.size()) % kept.size()]);
  }
  std::vector<double> results;
  for_each_index(kept, [&](const Extents& outer) {
    std::vector<double> group;
    for_each_index(reduced, [&](const Extents& inner) {
      std::size_t at = 0;
      for (std::size_t axis = 0; axis < inner.size(); ++axis) {
        at = at * x.shape()[axis] + outer[axis] + inner[axis];
      }
      group.push_back(x.data()[at]);
    });
    results.push_back(fold(group));
  });
  Shape shape;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool dropped =
        std::ranges::count(axes, axis) + std::ranges::count(axes, axis - input.rank()) != 0;
    if (keepdims || !dropped) {
      shape.push_back(static_cast<std::int64_t>(kept[axis]));
    }
  }
  return tensor(results, shape);
}

double total(const std::vector<double>& group) {
  return std::accumulate(group.begin(), group.end(), 0.0);
}

double average(const std::vector<double>& group) {
  return total(group) / static_cast<double>(group.size());
}

// Of `sign` times the elements. NaN ranks above all.
std::size_t first_largest(const std::vector<double>& group, double sign) {
  const auto below = [sign](double a, double b) {
    return !std::isnan(a) && (std::isnan(b) || sign * a < sign * b);
  };
  return std::ranges::max_element(group, below) - group.begin();
}

Fold extreme(double sign) {
  return [sign](const std::vector<double>& group) {
    return group.empty() ? -sign * inf : group[first_largest(group, sign)];
  };
}

std::vector<Tensors> hard_reductions() {
  return {{noise({2, 300, 3})},
          {noise({3, 2, 5000})},
          {noise({130, 1, 1100})},
          {tensor({{{1.F, nan, 3.F}, {-inf, -inf, -inf}}, {{2.F, 2.F, 1.F}, {inf, 0.F, nan}}},
                  float64)}};
}

void add_reduction(Rows& rows, const std::string& name,
                   Tensor (*op)(const Tensor&, const Axes&, bool), const Fold& fold,
                   const std::vector<Tensors>& in_place_of_large = {}) {
  for (const std::vector<int>& axes :
       std::vector<std::vector<int>>{{0, 1, 2}, {0}, {-1}, {1}, {0, 2}, {}}) {
    const bool keepdims = axes.size() == 2;
    Row row{.name = name + " over " + to_string(tensor(axes)),
            .call =
                [=](const Tensors& in) {
                  return op(in[0], axes.size() == 3 ? Axes(all_axes) : Axes(axes), keepdims);
                },
            .reference = [=](const Tensors& in) { return folded(in[0], axes, keepdims, fold); },
            .samples = {{noise({2, 3, 4})}, {noise({1, 2, 1})}},
            .edge_cases = hard_reductions(),
            .refuses = {{{zeros({1, 1, 1}, boolean)}, name + ": needs a numeric tensor"}},
            .takes_integers = true};
    if (!in_place_of_large.empty()) {
      // Long products overflow, and those of integers differ from double's when they wrap.
      row.samples = in_place_of_large;
      row.samples.push_back({noise({2, 2, 2}, -1.5, 1.5)});
      row.edge_cases.clear();
    }
    row.edge_cases.push_back({noise({2, 0, 3})});
    if (keepdims) {
      row.refuses.push_back({{zeros({2, 2})}, "axis 2 is out of range for rank 2"});
    }
    rows.push_back(row);
  }
}

// Over the first and last axes.
Row statistic(const std::string& name, Tensor (*op)(const Tensor&, const Axes&, bool),
              const Fold& fold) {
  return {.name = name,
          .call = [op](const Tensors& in) { return op(in[0], {0, -1}, false); },
          .reference = [fold](const Tensors& in) { return folded(in[0], {0, 2}, false, fold); },
          .samples = {{noise({2, 3, 4})}},
          .edge_cases = {{noise({0, 2, 3})}, {noise({3, 2, 5000})}},
          .refuses = {{{zeros({2})}, name + ": "}}};
}

std::vector<double> mapped(std::vector<double> group,
                           const std::function<double(double)>& function) {
  std::ranges::transform(group, group.begin(), function);
  return group;
}

double variance(const std::vector<double>& group) {
  return average(
      mapped(group, [centre = average(group)](double x) { return (x - centre) * (x - centre); }));
}

double length(const std::vector<double>& group) {
  return std::sqrt(total(mapped(group, [](double x) { return x * x; })));
}

double count_chosen(const std::vector<double>& group) {
  return total(mapped(group, [](double x) { return x > -1.5 ? 1 : 0; }));
}

Row position(const std::string& name, Tensor (*op)(const Tensor&, int), double sign, int axis) {
  const Fold fold = [sign](const std::vector<double>& group) {
    return static_cast<double>(first_largest(group, sign));
  };
  return {.name = name,
          .call = [=](const Tensors& in) { return op(in[0], axis); },
          .reference = [=](const Tensors& in) { return folded(in[0], {axis}, false, fold); },
          .samples = {{noise({2, 3, 4})}},
          .edge_cases = hard_reductions(),
          .refuses = {{{zeros({0, 0, 0})}, "is empty"}},
          .takes_integers = true,
          .differentiable = false};
}

// An op on one [2, 3, 4] tensor, or an empty one.
Row rearranging(const std::string& name, Tensor (*op)(const Tensor&),
                XArray (*formula)(const XArray&), std::vector<Refusal> refusals = {}) {
  return {
      .name = name,
      .call = [op](const Tensors& in) { return op(in[0]); },
      .reference = [formula](const Tensors& in) { return to_tensor(formula(to_xarray(in[0]))); },
      .samples = {{noise({2, 3, 4})}},
      .edge_cases = {{noise({0, 3, 4})}, {noise({3000, 3, 4})}},
      .refuses = std::move(refusals),
      .takes_integers = true};
}

XArray unchanged(const XArray& x) { return x; }

XArray reshaped(XArray x, const Extents& extents) {
  x.reshape(extents);
  return x;
}

Row without_gradient(Row row) {
  row.differentiable = false;
  return row;
}

using xt::placeholders::_;

}  // namespace

Rows array_rows() {
  Rows rows = {
      statistic("var", var, variance),
      statistic("stddev", stddev,
                [](const std::vector<double>& group) { return std::sqrt(variance(group)); }),
      statistic("norm", norm, length),
      statistic("logsumexp", logsumexp,
                [](const std::vector<double>& group) {
                  return std::log(total(mapped(group, [](double x) { return std::exp(x); })));
                }),
      without_gradient(statistic(
          "all",
          [](const Tensor& x, const Axes& axes, bool keep) { return all(x > -1.5, axes, keep); },
          [](const std::vector<double>& group) {
            return count_chosen(group) == static_cast<double>(group.size()) ? 1 : 0;
          })),
      without_gradient(statistic(
          "any",
          [](const Tensor& x, const Axes& axes, bool keep) { return any(x <= -1.5, axes, keep); },
          [](const std::vector<double>& group) {
            return count_chosen(group) < static_cast<double>(group.size()) ? 1 : 0;
          })),
      {.name = "moments, l2_normalize and clip_by_norm",
       .call =
           [](const Tensors& in) {
             const Moments of_rows = moments(in[0], 1, true);
             return l2_normalize(in[0]) + clip_by_norm(in[0], 2, 1) +
                    of_rows.mean * of_rows.variance;
           },
       .reference =
           [](const Tensors& in) {
             const auto of_rows = [&](const Fold& fold) {
               return to_xarray(folded(in[0], {1}, true, fold));
             };
             const XArray x = to_xarray(in[0]);
             const XArray lengths = of_rows(length);
             return to_tensor(x / lengths + x / xt::maximum(lengths / 2, 1) +
                              of_rows(average) * of_rows(variance));
           },
       .samples = {{tensor({{0.3, -0.4, 0.1}, {3., 1., -2.}}, float64)}}},
      position("argmax", argmax, 1, -1),
      position("argmin", argmin, -1, 1),
      rearranging(
          "identity", [](const Tensor& x) { return identity(x); }, unchanged),
      rearranging("contiguous", contiguous, unchanged),
      rearranging(
          "to", [](const Tensor& x) { return x.to(cpu()); }, unchanged),
      without_gradient(rearranging("stop_gradient", stop_gradient, unchanged)),
      rearranging(
          "reshape", [](const Tensor& x) { return reshape(x, {-1, 6}); },
          [](const XArray& x) { return reshaped(x, {x.size() / 6, 6}); },
          {{{zeros({7})}, "reshape: cannot give float32[7] the shape [-1, 6]: it has 7 elements"}}),
      rearranging(
          "flatten", [](const Tensor& x) { return flatten(x, 0); },
          [](const XArray& x) { return reshaped(x, {x.size()}); }),
      rearranging(
          "expand_dims", [](const Tensor& x) { return expand_dims(x, {1, -1}); },
          [](const XArray& x) { return reshaped(x, {x.shape()[0], 1, 3, 4, 1}); }),
      rearranging(
          "squeeze", [](const Tensor& x) { return squeeze(x(Slice{}, Slice{1, 2}), 1); },
          [](const XArray& x) -> XArray { return xt::strided_view(x, {xt::all(), 1}); },
          {{{zeros({2, 1})}, "squeeze: axis 1 of float32[2, 0] does not have extent 1"}}),
      rearranging(
          "transpose", [](const Tensor& x) { return transpose(x); },
          [](const XArray& x) -> XArray { return xt::transpose(x); }),
      rearranging(
          "transpose in an order", [](const Tensor& x) { return transpose(x, {1, -1, 0}); },
          [](const XArray& x) -> XArray { return xt::transpose(x, Extents{1, 2, 0}); },
          {{{zeros({2, 2})}, "transpose: 3 axes cannot order float32[2, 2]"}}),
      rearranging(
          "indexing", [](const Tensor& x) { return x(ellipsis, -1, newaxis, Slice{.step = -2}); },
          [](const XArray& x) -> XArray {
            return xt::strided_view(x, {xt::all(), 2, xt::newaxis(), xt::range(3, _, -2)});
          },
          {{{zeros({2})}, "2 indices are too many for shape [2]"},
           {{zeros({0, 2})}, "position -1 is out of range"}}),
      rearranging(
          "zeros_like and ones_like",
          [](const Tensor& x) { return zeros_like(x) * 5 + ones_like(x) + x; },
          [](const XArray& x) -> XArray { return x + 1; }),
      without_gradient(rearranging(
          "shape_of and size_of", [](const Tensor& x) { return shape_of(x) + size_of(x); },
          [](const XArray& x) -> XArray {
            return XArray{static_cast<double>(x.shape()[0]), 3, 4} + static_cast<double>(x.size());
          })),
      {.name = "transpose in an order that is computed",
       .call = [](const Tensors& in) { return transpose(in[0], in[1]); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(xt::transpose(to_xarray(in[0]), in[1].to_vector<std::size_t>()));
           },
       .samples = {{noise({2, 3, 4}), tensor({2, 0, 1})}},
       .refuses = {{{zeros({2, 2}), tensor({1, 1})}, "transpose: axis 1 is given twice"}}},
      {.name = "broadcast_to",
       .call = [](const Tensors& in) { return broadcast_to(in[0], {2, 3, 4}); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(xt::broadcast(to_xarray(in[0]), Extents{2, 3, 4}));
           },
       .samples = {{noise({3, 1})}, {noise({})}},
       .refuses = {{{zeros({1, 2, 3, 4})},
                    "float32[1, 2, 3, 4] does not broadcast to shape [2, 3, 4]"}},
       .takes_integers = true},
      {.name = "sum_to",
       .call = [](const Tensors& in) { return sum_to(in[0], {3, 1}); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(reshaped(to_xarray(folded(in[0], {0, 2}, false, total)), {3, 1}));
           },
       .samples = {{noise({2, 3, 4})}},
       .edge_cases = {{noise({0, 3, 4})}},
       .refuses = {{{zeros({4})}, "sum_to: float32[4] is not a broadcast of shape [3, 1]"}},
       .takes_integers = true},
      {.name = "with_slice",
       .call =
           [](const Tensors& in) {
             return with_slice(in[0], {Slice{.step = 2}, Slice{1, 3}}, in[1]);
           },
       .reference =
           [](const Tensors& in) {
             XArray x = to_xarray(in[0]);
             auto part = xt::strided_view(x, {xt::range(_, _, 2), xt::range(1, 3)});
             const XArray values = xt::broadcast(to_xarray(in[1]), part.shape());
             auto target = part.begin();
             for (const double value : values.storage()) {
               *target++ = value;
             }
             return to_tensor(x);
           },
       .samples = {{noise({3, 4}), noise({2, 2})}, {noise({5, 3}), noise({2})}},
       .refuses = {{{zeros({3, 4}), zeros({3, 2, 2})},
                    "does not broadcast to the slice, of shape [2, 2]"}},
       .takes_integers = true},
      {.name = "one_hot",
       .call = [](const Tensors& in) { return one_hot(in[0], 3); },
       .reference =
           [](const Tensors&) { return tensor({{0, 0, 1}, {0, 0, 0}, {1, 0, 0}, {0, 0, 0}}); },
       .samples = {{tensor({2, -1, 0, 3})}},
       .refuses = {{{zeros({2})}, "one_hot: needs integer indices"}},
       .differentiable = false},
  };
  add_reduction(rows, "sum", sum, total);
  add_reduction(rows, "mean", mean, average);
  add_reduction(rows, "prod", prod,
                [](const std::vector<double>& group) {
                  return std::accumulate(group.begin(), group.end(), 1.0, std::multiplies());
                },
                {{tensor({{{2., 0., 3.}, {0., 0., 1.5}}}, float64)}});
  add_reduction(rows, "max", max, extreme(1));
  add_reduction(rows, "min", min, extreme(-1));
  return rows;
}

}  // namespace reel::test
