// In a world of one, each collective gives its input back. test/distributed has larger worlds.
#include "distributed/collectives.hpp"
#include "ops/table.hpp"

namespace reel::test {

Rows collective_rows() {
  using namespace distributed;
  const auto row = [](const std::string& name, Tensor (*call)(const Tensor&),
                      const std::vector<Refusal>& refuses = {}, bool takes_integers = true) {
    return Row{.name = name,
               .call = [call](const Tensors& in) { return call(in[0]); },
               .reference = [](const Tensors& in) { return in[0]; },
               .samples = {{noise({3, 2})}},
               .edge_cases = {{noise({0, 2})}},
               .refuses = refuses,
               .takes_integers = takes_integers,
               .exports = false};
  };
  return {
      row("all_reduce", [](const Tensor& x) { return all_reduce(x); },
          {{{tensor(true)}, "all_reduce"}}),
      row("all_reduce, mean", [](const Tensor& x) { return all_reduce(x, {Reduce::mean}); }),
      row("all_reduce, max", [](const Tensor& x) { return all_reduce(x, {Reduce::max}); }),
      row("broadcast", [](const Tensor& x) { return broadcast(x); }),
      row("all_gather", [](const Tensor& x) { return all_gather(x); },
          {{{tensor(1)}, "axis of rows"}}),
      row("all_gather, ragged", [](const Tensor& x) { return all_gather(x, {.ragged = true}); }),
      row("reduce_scatter", [](const Tensor& x) { return reduce_scatter(x); },
          {{{tensor(1)}, "axis of rows"}}),
      row("barrier", [](const Tensor& x) { return with_dependencies({barrier()}, {x})[0]; }),
      row(
          "an overlapped all_reduce",
          [](const Tensor& x) {
            return detail::finish_all_reduce(detail::start_all_reduce(x, ""));
          },
          {}, false),
  };
}

}  // namespace reel::test
