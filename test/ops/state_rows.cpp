// Updates of variables, and random draws.
#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/op_attributes.hpp"
#include "ops/draws.hpp"
#include "ops/reference.hpp"
#include "ops/steps.hpp"

namespace reel::test {
namespace {

// Sets a variable to input 0, changes it with input 1, and reads it.
Row update(const std::string& name, void (*change)(const Variable&, const Tensor&),
           XArray (*formula)(const XArray&, const XArray&)) {
  return {.name = name,
          .call =
              [change](const Tensors& in) {
                const Variable variable(zeros(in[0].shape(), in[0].dtype()));
                variable.assign(in[0]);
                change(variable, in[1]);
                return variable.read();
              },
          .reference =
              [formula](const Tensors& in) {
                return to_tensor(formula(to_xarray(in[0]), to_xarray(in[1])));
              },
          .samples = {{noise({2, 3}), noise({2, 3}, 1)}, {noise({}), noise({}, 1)}},
          .edge_cases = {{noise({0}), noise({0})}, {noise({70001}), noise({70001}, 1)}},
          .refuses = {{{zeros({2}), zeros({})}, "variable \"Variable"}},
          .differentiable = false,
          .follows_shapes = false};
}

// The same for a scatter of two rows to row 1.
Row variable_scatter(Combine combine, double (*join)(double, double)) {
  Row row = update("Variable::scatter", nullptr, nullptr);
  row.call = [combine](const Tensors& in) {
    const Variable variable(zeros(in[0].shape(), in[0].dtype()));
    variable.assign(in[0]);
    return variable.scatter(tensor({1, 1}), in[1], combine);
  };
  row.reference = [join](const Tensors& in) {
    const XArray v = to_xarray(in[0]);
    const XArray x = to_xarray(in[1]);
    return tabulate(extents_of(v), [&](const Extents& i) {
      return i[0] == 1 ? join(join(v[i], x(0, i[1])), x(1, i[1])) : v[i];
    });
  };
  row.samples = {{noise({3, 2}), noise({2, 2})}};
  row.edge_cases = {{noise({2, 0}), noise({2, 0})}};
  row.refuses = {{{zeros({1}), zeros({2})}, "index 1 is out of range"}};
  return row;
}

// The mean square of many draws. Their streams are checked with the generator.
Row moment(const std::string& name, Tensor (*sample)(DType), double expected) {
  return {.name = name,
          .call = [sample](const Tensors& in) { return mean(square(sample(in[0].dtype()))); },
          .reference = [expected](const Tensors&) { return tensor(expected); },
          .samples = {{noise({})}},
          .refuses = {{{tensor(1)}, "needs a floating-point"}},
          .differentiable = false,
          .tolerance = 0.015};
}

}  // namespace

Rows state_rows() {
  constexpr std::int64_t draws = 100'000;
  return {
      update(
          "assign_add", [](const Variable& v, const Tensor& x) { v.assign_add(x); },
          [](const XArray& v, const XArray& x) -> XArray { return v + x; }),
      update(
          "assign_sub", [](const Variable& v, const Tensor& x) { v.assign_sub(x); },
          [](const XArray& v, const XArray& x) -> XArray { return v - x; }),
      update(
          "SGD",
          [](const Variable& v, const Tensor& g) {
            optim::SGD({.learning_rate = 0.5}).apply_gradients({{g, v}});
          },
          [](const XArray& v, const XArray& g) -> XArray { return v - 0.5 * g; }),
      update(
          "Adam",
          [](const Variable& v, const Tensor& g) {
            optim::Adam({0.5, 0.5, 0.75, 0.125}).apply_gradients({{g, v}});
          },
          [](const XArray& v, const XArray& g) -> XArray {
            return v - 0.25 * g / (0.5 * g + 0.125);
          }),
      {.name = "the formulas of SGD and Adam",
       .call =
           [](const Tensors& in) {
             const DType wide = detail::computed_as(in[0].dtype());
             const Tensor rate = cast(in[4], wide);
             const Tensor descended = detail::apply(detail::descent_step_op, {in[0], in[3], rate});
             const auto state =
                 detail::apply_all({detail::adam_step_op,
                                    {descended, in[1], in[2], in[3], rate, cast(in[5], wide)},
                                    detail::AdamAttributes{0.5, 0.75}});
             return state[0] + state[1] + state[2];
           },
       .reference =
           [](const Tensors& in) {
             const XArray g = to_xarray(in[3]);
             const XArray m = 0.5 * to_xarray(in[1]) + 0.5 * g;
             const XArray v = 0.75 * to_xarray(in[2]) + 0.25 * g * g;
             const auto rate = in[4].item<double>();
             return to_tensor(to_xarray(in[0]) - rate * g -
                              rate * m / (xt::sqrt(v) + in[5].item<double>()) + m + v);
           },
       .samples = {{noise({11}), noise({11}), noise({11}, 1), noise({11}), noise({}, 0),
                    noise({}, 0)}}},
      moment(
          "random::uniform",
          [](DType dtype) { return random::uniform({draws}, {-1, 2, dtype, 7}); }, 1),
      moment(
          "random::normal", [](DType dtype) { return random::normal({draws}, {1, 0.5, dtype, 7}); },
          1.25),
      moment(
          "random::truncated_normal",
          [](DType dtype) { return random::truncated_normal({draws}, {0, 1, dtype, 7}); }, 0.7737),
      moment(
          "random::gamma",
          [](DType dtype) { return random::gamma({draws}, cast(tensor(2.5), dtype), 7); }, 8.75),
      moment(
          "random::bernoulli",
          [](DType dtype) {
            return cast(random::bernoulli({draws}, cast(tensor(0.25), dtype), 7), float32);
          },
          0.25),
      moment(
          "random::categorical",
          [](DType dtype) {
            return cast(random::categorical(zeros({3}, dtype), draws, 7), float32);
          },
          5. / 3),
      {.name = "random::integers, by a key",
       .call =
           [](const Tensors& in) {
             return mean(cast(random::integers({draws}, -2, 9, random::split(in[0])(1)), float64));
           },
       .reference = always(tensor(3.)),
       .samples = {{random::key(7)}},
       .refuses = {{{zeros({2})}, "the key must be uint64"}},
       .differentiable = false,
       .tolerance = 0.015},
      {.name = "the integers of an imported graph, by a seed",
       .call =
           [](const Tensors& in) {
             return mean(cast(detail::draw_remainders(detail::scrambled_key(in[0]), {draws},
                                                      tensor(-2), tensor(9)),
                              float64));
           },
       .reference = always(tensor(3.)),
       .samples = {{tensor({1, 2})}},
       .refuses = {{{tensor({1})}, "the seed"}},
       .differentiable = false,
       .tolerance = 0.015},
      {.name = "a queue",
       .call =
           [](const Tensors& in) {
             const data::Queue queue(8, {{in[0].dtype(), {}}});
             const ControlDependencies after({queue.enqueue_many({in[0]})});
             return queue.dequeue_many(3)[0];
           },
       .reference = [](const Tensors& in) { return in[0]; },
       .samples = {{noise({3})}},
       .refuses = {{{zeros({3, 1})}, "part 0 must be"}},
       .takes_integers = true,
       .differentiable = false,
       .exports = false},
      {.name = "random::permutation",
       .call = [](const Tensors& in) { return sort(random::permutation(in[0], 7)); },
       .reference = [](const Tensors& in) { return to_tensor(xt::arange(in[0].item<double>())); },
       .samples = {{tensor(6)}},
       .edge_cases = {{tensor(0)}},
       .differentiable = false},
      {.name = "the assertions",
       .call =
           [](const Tensors& in) {
             const Tensor& x = in[0];
             const ControlDependencies after({assert_positive(x), assert_less(x, x + 1),
                                              assert_less_equal(x, x), assert_equal(x, x),
                                              assert_rank(x, 1), assert_rank_at_least(x, 1),
                                              assert_that(x < 9, "too large")});
             return identity(x);
           },
       .reference = [](const Tensors& in) { return in[0]; },
       .samples = {{noise({3}, 1)}},
       .edge_cases = {{noise({0})}},
       .refuses = {{{full({1}, 9.F)}, "too large"}}},
      {.name = "merge_repeats",
       .call =
           [](const Tensors& in) {
             return merge_repeats({.indices = tensor({2, 0, 2}, int64), .values = in[0]}).values;
           },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             return tensor({x(1), x(0) + x(2)}, float64);
           },
       .samples = {{noise({3})}}},
      {.name = "random::shuffle",
       .call = [](const Tensors& in) { return sort(random::shuffle(in[0], random::key(7))); },
       .reference =
           [](const Tensors& in) {
             auto values = in[0].to_vector<double>();
             std::ranges::sort(values);
             return tensor(values);
           },
       .samples = {{noise({6})}},
       .edge_cases = {{noise({0})}},
       .refuses = {{{zeros({})}, "random::shuffle: shape [] has no axis 0"}},
       .takes_integers = true},
      variable_scatter(Combine::replace, [](double, double x) { return x; }),
      variable_scatter(Combine::add, [](double v, double x) { return v + x; }),
      variable_scatter(Combine::max, [](double v, double x) { return std::max(v, x); }),
      variable_scatter(Combine::min, [](double v, double x) { return std::min(v, x); }),
  };
}

}  // namespace reel::test
