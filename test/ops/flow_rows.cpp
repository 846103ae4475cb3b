// Branches, loops and tensor arrays.
#include <cmath>

#include "ops/lists.hpp"
#include "ops/reference.hpp"

namespace reel::test {

Rows flow_rows() {
  return {
      {.name = "a branch in a scan",
       .call =
           [](const Tensors& in) {
             const auto step = [&](const Tensor& state, const Tensor& row) {
               return cond(
                   sum(row) > 0, [&] { return sin(state * row); }, [&] { return state * in[1]; });
             };
             return scan(step, in[0], in[1]);
           },
       .reference =
           [](const Tensors& in) {
             XArray states = to_xarray(in[0]);
             const XArray weight = to_xarray(in[1]);
             XArray state = weight;
             for (std::size_t i = 0; i < states.shape()[0]; ++i) {
               const XArray row{states(i, 0), states(i, 1)};
               state = row(0) + row(1) > 0 ? XArray(xt::sin(state * row)) : XArray(state * weight);
               for (const std::size_t k : {0, 1}) states(i, k) = state(k);
             }
             return to_tensor(states);
           },
       .samples = {{tensor({{1., 0.5}, {-1., 0.25}, {0.75, 1.}}, float64), noise({2}, 0.5, 1.5)}},
       .edge_cases = {{noise({0, 2}), noise({2})}},
       .refuses = {{{zeros({}), zeros({})}, "scan: float32[] has no rows"}},
       .same_bits = false},
      {.name = "a tensor array in a while_loop",
       .call =
           [](const Tensors& in) {
             const TensorArray rows = TensorArray::unstack(in[0]);
             const auto more = [&](const Tensor& i, const TensorArray&) { return i < rows.size(); };
             const auto next = [&](const Tensor& i, const TensorArray& done) {
               return std::pair(i + 1, done.write(i, rows.read(i) * rows.read(0)));
             };
             return while_loop(more, next,
                               std::pair(tensor(0, int64), TensorArray(in[0].dtype(), rows.size())))
                 .second.stack();
           },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             return tabulate(extents_of(x), [&](const Extents& i) { return x[i] * x(0, i[1]); });
           },
       .samples = {{noise({3, 2})}},
       .refuses = {{{zeros({})}, "has no rows"}},
       .takes_integers = true,
       .same_bits = false},
      {.name = "a tensor array's scatter, gather and concat",
       .call =
           [](const Tensors& in) {
             const TensorArray rows = TensorArray(in[0].dtype(), 2).scatter(tensor({1, 0}), in[0]);
             return TensorArray::unstack(rows.gather(tensor({0, 0, 1}))).concat();
           },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             return tabulate({9}, [&](const Extents& i) { return x(i[0] < 6 ? 1 : 0, i[0] % 3); });
           },
       .samples = {{noise({2, 3})}},
       .refuses = {{{zeros({3, 1})}, "differ in their number of rows"}},
       .takes_integers = true},
      {.name = "a list's items, written and read many at once",
       .call =
           [](const Tensors& in) {
             const Tensor list =
                 detail::scatter_items(detail::reserve_list(tensor(3, int64)),
                                       tensor({2, 0}, int64), in[0], {detail::Growth::fixed});
             return detail::gather_items(list, tensor({0, 1, 2, 2}, int64), tensor(-1),
                                         {in[0].dtype(), {}});
           },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             return tensor({x(1), 0., x(0), x(0)}, float64);
           },
       .samples = {{noise({2})}},
       .refuses = {{{zeros({3})}, "does not have a row for each"}}},
      {.name = "a list that is made longer, and read past what was written",
       .call =
           [](const Tensors& in) {
             const Tensor list =
                 detail::resized_list(detail::list_of_rows(in[0]), tensor(3, int64));
             const auto item = [&](int index) {
               return detail::item_or_zeros(list, tensor(index, int64), tensor(-1),
                                            {in[0].dtype(), {}});
             };
             return stack({item(1), item(2)});
           },
       .reference = [](const Tensors& in) { return tensor({to_xarray(in[0])(1), 0.}, float64); },
       .samples = {{noise({2})}}},
      {.name = "a variable's slice, set in a loop",
       .call =
           [](const Tensors& in) {
             const Variable variable(zeros({2}, in[0].dtype()));
             const auto set = [&](const Tensor& row) {
               return cond(
                   variable.is_initialized(), [&] { return variable.assign({1}, row); },
                   [&] { return variable.read(); });
             };
             return map_fn(set, in[0]);
           },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             return tabulate({x.size(), 2},
                             [&](const Extents& i) { return i[1] == 1 ? x(i[0]) : 0; });
           },
       .samples = {{noise({3})}},
       .refuses = {{{zeros({1, 2})}, "does not broadcast to the slice"}},
       .differentiable = false,
       .follows_shapes = false},
  };
}

}  // namespace reel::test
