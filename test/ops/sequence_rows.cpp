// Ops along one axis: scans, joins, gathers and sorts. Each reference works on one line at a time.
#include <cmath>
#include <numeric>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

using Line = std::vector<double>;
using LineFunction = std::function<Line(Line)>;

// Applies `change` to each line along `axis` of a tensor of rank 3.
Tensor by_lines(const Tensor& input, std::size_t axis, const LineFunction& change) {
  const XArray x = to_xarray(input);
  Extents extents = extents_of(x);
  const std::size_t length = extents[axis];
  extents[axis] = change(Line(length)).size();
  XArray result = XArray::from_shape(extents);
  extents[axis] = 1;
  for_each_index(extents, [&](Extents at) {
    Line line;
    for (at[axis] = 0; at[axis] < length; ++at[axis]) line.push_back(x[at]);
    at[axis] = 0;
    for (const double value : change(line)) {
      result[at] = value;
      ++at[axis];
    }
  });
  return to_tensor(result);
}

// An op along an axis of extent 4.
Row along(const std::string& name, std::size_t axis, const std::function<Tensor(const Tensor&)>& op,
          const LineFunction& change, std::vector<Refusal> refusals = {}) {
  const auto shaped = [axis](std::int64_t a, std::int64_t b) {
    return axis == 1 ? Shape{a, 4, b} : Shape{a, b, 4};
  };
  return {.name = name,
          .call = [op](const Tensors& in) { return op(in[0]); },
          .reference = [=](const Tensors& in) { return by_lines(in[0], axis, change); },
          .samples = {{noise(shaped(2, 2), -1.5, 1.5)}},
          .edge_cases = {{noise(shaped(0, 2))}, {noise(shaped(60, 300))}},
          .refuses = std::move(refusals),
          .takes_integers = true};
}

// Each result is the element at that position, or 0 for a position of -1.
LineFunction picking(std::vector<int> positions) {
  return [positions = std::move(positions)](const Line& line) {
    Line picked;
    for (const int position : positions) picked.push_back(position < 0 ? 0 : line[position]);
    return picked;
  };
}

Row scan_row(bool product, CumulativeOptions options) {
  const auto running = [=](Line line) {
    if (options.reverse) std::ranges::reverse(line);
    double total = product ? 1 : 0;
    for (double& value : line) {
      const double before = std::exchange(total, product ? total * value : total + value);
      value = options.exclusive ? before : total;
    }
    if (options.reverse) std::ranges::reverse(line);
    return line;
  };
  Row row = along(product ? "cumprod" : "cumsum", 1,
                  [=](const Tensor& x) { return (product ? cumprod : cumsum)(x, -2, options); },
                  running, {{{zeros({2})}, "axis -2 is out of range for rank 1"}});
  row.samples.push_back({tensor({{{2., 0.}, {0., 0.}, {3., 1.5}, {-1., 0.5}}}, float64)});
  return row;
}

Row scatter_row(Combine combine, double (*join)(double, double)) {
  return along(
      "scatter", 2,
      [=](const Tensor& x) { return scatter(x, tensor({1, 3, 1, 1}), x, combine, -1); },
      [=](const Line& x) {
        return Line{x[0], join(join(join(x[1], x[0]), x[2]), x[3]), x[2], join(x[3], x[1])};
      },
      {{{zeros({3})}, "scatter: the updates must have shape [4]"}});
}

// Moves axis 1 to the front, for an op on rows.
std::function<Tensor(const Tensor&)> on_rows(const std::function<Tensor(const Tensor&)>& op) {
  return [op](const Tensor& x) { return transpose(op(transpose(x, {1, 0, 2})), {1, 0, 2}); };
}

// Row 1 goes to segment 0, and the others to the last.
Row segment_row(const std::string& name, Tensor (*op)(const Tensor&, const Tensor&, Operand),
                const LineFunction& change, int last = 2) {
  Row row = along(name, 1, on_rows([=](const Tensor& x) {
                    return op(x, tensor({last, 0, last, last}), last + 1);
                  }),
                  change, {{{zeros({1, 3, 1})}, "the ids must have shape [3]"}});
  row.takes_integers = op != segment_mean;
  return row;
}

Line ranking(const Line& line, bool descending) {
  Line positions(line.size());
  std::iota(positions.begin(), positions.end(), 0);
  const auto key = [&](double position) {
    const double value = line[static_cast<std::size_t>(position)];
    return std::pair(std::isnan(value), std::isnan(value) ? 0 : value);
  };
  std::ranges::sort(positions, [&](double a, double b) {
    if (key(a) == key(b)) return a < b;
    return descending ? key(b) < key(a) : key(a) < key(b);
  });
  return positions;
}

Line ranked_values(const Line& line, bool descending, std::size_t count) {
  Line values = ranking(line, descending);
  for (double& value : values) value = line[static_cast<std::size_t>(value)];
  values.resize(count);
  return values;
}

Row ordering(Row row, bool differentiable) {
  row.edge_cases.push_back(
      {tensor({{{3.F, nan, 1.F, 2.F}, {nan, inf, nan, 20.F}, {1.F, 1.F, 0.F, 1.F}}}, float64)});
  row.differentiable = differentiable;
  return row;
}

}  // namespace

Rows sequence_rows() {
  Rows rows = {
      along(
          "concat", 1,
          [](const Tensor& x) {
            return concat({x, x(Slice{}, Slice{0, 0}), x(Slice{}, Slice{1, 3})}, -2);
          },
          picking({0, 1, 2, 3, 1, 2})),
      along(
          "split", 1, [](const Tensor& x) { return split(x, 2, 1)[1]; }, picking({2, 3}),
          {{{zeros({1, 3})}, "split: axis 1 of float32[1, 3] does not split into 2 equal parts"}}),
      along("split_sizes", 2, [](const Tensor& x) { return split_sizes(x, {1, -1, 1}, 2)[1]; },
            picking({1, 2}), {{{zeros({1, 1, 1})}, "sizes [1, -1, 1] do not add up to axis 2"}}),
      along(
          "stack and unstack", 1,
          [](const Tensor& x) {
            const Tensors slices = unstack(x, 1);
            return stack({slices[3], slices[0], slices[3]}, 1);
          },
          picking({3, 0, 3})),
      along("tile", 1, [](const Tensor& x) { return tile(x, {1, 2, 1}); },
            picking({0, 1, 2, 3, 0, 1, 2, 3}),
            {{{zeros({2})}, "tile: needs a number of copies for each axis of float32[2], got 3"}}),
      along(
          "flip", 1, [](const Tensor& x) { return flip(x, -2); }, picking({3, 2, 1, 0})),
      along("roll", 2, [](const Tensor& x) { return roll(x, -5, 2); }, picking({1, 2, 3, 0}),
            {{{zeros({2})}, "roll: axis 2 is out of range"}}),
      along("pad", 1, [](const Tensor& x) { return pad(x, {{0, 0}, {2, 1}, {0, 0}}); },
            picking({-1, -1, 0, 1, 2, 3, -1}),
            {{{zeros({2})}, "pad: needs a pair of numbers for each axis"}}),
      along("pad by reflection", 2,
            [](const Tensor& x) { return pad(x, {{0, 0}, {0, 0}, {3, 1}}, {PadMode::reflect}); },
            picking({3, 2, 1, 0, 1, 2, 3, 2}), {{{zeros({1, 1, 3})}, "pad: "}}),
      along(
          "pad by symmetry", 2,
          [](const Tensor& x) { return pad(x, {{0, 0}, {0, 0}, {0, 4}}, {PadMode::symmetric}); },
          picking({0, 1, 2, 3, 3, 2, 1, 0})),
      along("pad by the edge", 2,
            [](const Tensor& x) { return pad(x, {{0, 0}, {0, 0}, {2, 1}}, {PadMode::edge}); },
            picking({0, 0, 0, 1, 2, 3, 3}), {{{zeros({1, 1, 0})}, "pad: "}}),
      along(
          "pad by wrapping", 2,
          [](const Tensor& x) { return pad(x, {{0, 0}, {0, 0}, {5, 1}}, {PadMode::wrap}); },
          picking({3, 0, 1, 2, 3, 0, 1, 2, 3, 0})),
      along(
          "gather", 1, [](const Tensor& x) { return gather(x, tensor({0, 0, 3, 2, 0}), 1); },
          picking({0, 0, 3, 2, 0}),
          {{{zeros({1, 2, 1})}, "gather: index 3 is out of range for axis 1 of shape [1, 2, 1]"}}),
      along("indexing by a tensor", 2,
            [](const Tensor& x) { return x(ellipsis, tensor({-1, 1, -1})); }, picking({3, 1, 3}),
            {{{zeros({1})}, "indexing: index 1 is out of range for an extent of 1"}}),
      along("indexing by a mask", 1,
            [](const Tensor& x) { return x(Slice{}, tensor({true, false, false, true})); },
            picking({0, 3}), {{{zeros({1, 3})}, "the mask must have shape [3], got bool[4]"}}),
      scatter_row(Combine::replace, [](double, double update) { return update; }),
      scatter_row(Combine::add, [](double old, double update) { return old + update; }),
      scatter_row(Combine::max, [](double old, double update) { return std::max(old, update); }),
      scatter_row(Combine::min, [](double old, double update) { return std::min(old, update); }),
      segment_row("segment_sum", segment_sum,
                  [](const Line& x) { return Line{x[1], 0, x[0] + x[2] + x[3]}; }),
      segment_row("segment_mean", segment_mean,
                  [](const Line& x) { return Line{x[1], 0, (x[0] + x[2] + x[3]) / 3}; }),
      segment_row(
          "segment_max", segment_max,
          [](const Line& x) { return Line{x[1], std::max({x[0], x[2], x[3]})}; }, 1),
      segment_row(
          "segment_min", segment_min,
          [](const Line& x) { return Line{x[1], std::min({x[0], x[2], x[3]})}; }, 1),
      along("partition and stitch", 1, on_rows([](const Tensor& x) {
              const Tensors parts = partition(x, tensor({1, 0, 1, 1}), 3);
              return stitch({tensor({4}), tensor({2, 0, 2}), zeros({0}, int32)}, parts);
            }),
            picking({2, -1, 3, -1, 1}),
            {{{zeros({1, 3, 1})}, "partition: the ids must have shape [3]"}}),
      ordering(along(
                   "argsort", 2, [](const Tensor& x) { return argsort(x, Order::descending); },
                   [](const Line& x) { return ranking(x, true); }),
               false),
      ordering(along(
                   "sort", 2, [](const Tensor& x) { return sort(x); },
                   [](const Line& x) { return ranked_values(x, false, 4); },
                   {{{tensor(1.F)}, "sort: shape [] has no axis -1"}}),
               true),
      ordering(along(
                   "top_k", 2, [](const Tensor& x) { return top_k(x, 2).values; },
                   [](const Line& x) { return ranked_values(x, true, 2); },
                   {{{zeros({1})}, "top_k: the rows of float32[1] do not have 2 elements"}}),
               true),
      {.name = "searchsorted",
       .call =
           [](const Tensors& in) {
             return stack({searchsorted(in[0], in[1]), searchsorted(in[0], in[1], Side::right)});
           },
       .reference = [](const Tensors&) { return tensor({{0, 1, 4, 4}, {0, 3, 4, 5}}); },
       .samples = {{tensor({1.F, 2.F, 2.F, 3.F, nan}, float64),
                    tensor({0.F, 2.F, inf, nan}, float64)}},
       .refuses = {{{zeros({2, 2}), zeros({3, 2})}, "searchsorted: "}},
       .differentiable = false},
      {.name = "a custom op, and a custom gradient",
       .call =
           [](const Tensors& in) {
             const GradientRule twice_the_input = [](const Tensors& inputs, const Tensor&,
                                                     const Tensor& upstream) {
               return Tensors{upstream * inputs[0] * 2};
             };
             const CustomOp squaring{.name = "squaring",
                                     .kernel = [](const Tensors& x) { return square(x[0]); },
                                     .gradient = twice_the_input};
             return squaring({in[0]}) + custom_gradient(square(in[0]), {in[0]}, twice_the_input);
           },
       .reference = [](const Tensors& in) { return to_tensor(2 * xt::square(to_xarray(in[0]))); },
       .samples = {{noise({2, 3})}},
       .exports = false},
      {.name = "recompute",
       .call = [](const Tensors& in) { return recompute([&] { return sin(in[0] * in[1]); }); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(xt::sin(to_xarray(in[0]) * to_xarray(in[1])));
           },
       .samples = {{noise({2, 3}), noise({3})}}},
  };
  // Unstacking counts the slices as a number.
  std::ranges::find(rows, "stack and unstack", &Row::name)->follows_shapes = false;
  for (const bool product : {false, true}) {
    for (const CumulativeOptions options :
         {CumulativeOptions{}, {true, false}, {false, true}, {true, true}}) {
      rows.push_back(scan_row(product, options));
    }
  }
  return rows;
}

}  // namespace reel::test
