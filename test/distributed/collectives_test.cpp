#include "core/accelerator.hpp"
#include "core/body.hpp"
#include "distributed/on_ranks.hpp"

namespace reel::test {

using namespace distributed;

TEST_CASE_METHOD(OnRanks, "collectives join the ranks' tensors, in every type", "[ranks]") {
  for (const DType dtype : {int8, uint8, int16, uint16, int32, uint32, int64, uint64, float16,
                            bfloat16, float32, float64}) {
    INFO(to_string(dtype));
    const Tensor each = cast(floor(noise({ranks, 2 * ranks, 3}, 0, 120)), dtype);
    const Tensor x = transpose(contiguous(transpose(each(me)))).to(device);
    const auto all_of_them = [&](const Tensor& y) {
      return Tensors{all_reduce(y),
                     all_reduce(y, {Reduce::mean}),
                     all_reduce(y, {Reduce::max}),
                     all_reduce(y, {Reduce::min}),
                     broadcast(y, {.root = ranks - 1}),
                     all_gather(y),
                     reduce_scatter(y)};
    };
    const Tensors wanted{sum(each, 0),
                         mean(each, 0),
                         max(each, 0),
                         min(each, 0),
                         each(ranks - 1),
                         reshape(each, {-1, 3}),
                         split(sum(each, 0), ranks)[me]};
    for (const Tensors& got : {all_of_them(x), trace(all_of_them)(x)}) {
      for (std::size_t i = 0; i < got.size(); ++i) {
        INFO(i);
        CHECK(got[i].device() == device);
        CHECK(same(got[i].to(cpu()), wanted[i]));
      }
    }
  }
  CHECK(same(all_gather(tensor({me == 0})), arange(ranks) == 0));
  CHECK(all_reduce(zeros({0, 2}).to(device)).shape() == Shape{0, 2});
  CHECK(isnan(all_reduce(tensor(me == ranks - 1 ? nan : 1.F), {Reduce::max})).item<bool>());
  CHECK(near(all_reduce(full({300'000}, 0.5F).to(device)), full({300'000}, 0.5F * ranks)));
}

TEST_CASE_METHOD(OnRanks, "a ragged gather takes any number of rows from each rank", "[ranks]") {
  const Tensor whole = noise({ranks * (ranks - 1) / 2, 2});
  const auto rows_of_mine = Slice{me * (me - 1) / 2, me * (me + 1) / 2};
  const auto gathered = [](const Tensor& x) { return all_gather(x, {.ragged = true}); };
  const Tensor x = whole(rows_of_mine).to(device);
  CHECK(near(gathered(x), whole, 0));
  CHECK(near(trace(gathered)(x), whole, 0));
  Tape tape;
  tape.watch(x);
  CHECK(near(tape.gradient(sum(gathered(x) * whole), x), whole(rows_of_mine) * ranks));
}

TEST_CASE_METHOD(OnRanks, "a collective's gradients are those of the sum of all ranks' targets",
                 "[ranks]") {
  const Tensor inputs = noise({ranks, ranks, 2});
  const Tensor weights = noise({ranks});
  struct Pair {
    std::function<Tensor(const Tensor&)> on_ranks;
    std::function<Tensor(const Tensor& all, int rank)> alone;
  };
  const std::vector<Pair> pairs{
      {[](const Tensor& x) { return all_reduce(x); },
       [](const Tensor& all, int) { return sum(all, 0); }},
      {[](const Tensor& x) { return all_reduce(x, {Reduce::min}); },
       [](const Tensor& all, int) { return min(all, 0); }},
      {[](const Tensor& x) { return broadcast(x); }, [](const Tensor& all, int) { return all(0); }},
      {[](const Tensor& x) { return all_gather(x); }, [](const Tensor& all, int) { return all; }},
      {[](const Tensor& x) { return reduce_scatter(x); },
       [](const Tensor& all, int which) { return sum(all, 0)(which); }},
      {[](const Tensor& x) { return recompute([&] { return exp(all_reduce(sin(x))); }); },
       [](const Tensor& all, int) { return exp(sum(sin(all), 0)); }},
  };
  const auto two_derivatives = [](const auto& target, const Tensor& x) {
    Tape outer;
    outer.watch(x);
    Tape inner;
    inner.watch(x);
    const Tensor first = inner.gradient(target(x), x);
    return stack({first, outer.gradient(sum(square(first)), x)}, -1);
  };
  for (const Pair& pair : pairs) {
    INFO(&pair - pairs.data());
    const auto of_all = [&](const Tensor& all) {
      Tensor total = tensor(0, float64);
      for (int which = 0; which < ranks; ++which) {
        total += sum(sin(pair.alone(all, which))) * weights(which);
      }
      return total;
    };
    const auto of_mine = [&](const Tensor& x) {
      return two_derivatives(
          [&](const Tensor& y) { return sum(sin(pair.on_ranks(y))) * weights(me); }, x);
    };
    const Tensor wanted = two_derivatives(of_all, inputs)(me);
    CHECK(near(of_mine(inputs(me).to(device)), wanted, 1e-10));
    CHECK(near(trace(of_mine)(inputs(me).to(device)), wanted, 1e-10));
  }
}

TEST_CASE_METHOD(OnRanks, "a replay keeps collectives that are unused or alike on one rank only",
                 "[ranks]") {
  const auto step = trace([&] {
    const Tensor first = all_reduce(tensor(1));
    const Tensor second = all_reduce(tensor(me == 0 ? 1 : 2));
    barrier();
    return me == 0 ? second : first;
  });
  for (int i = 0; i < 2; ++i) {
    CHECK(number(step()) == (me == 0 ? 2 * ranks - 1 : ranks));
  }
}

TEST_CASE_METHOD(OnRanks, "only the first rank acts, and all hear of its failure", "[ranks]") {
  int calls = 0;
  on_first_rank([&] { ++calls; });
  CHECK(calls == (me == 0 ? 1 : 0));
  CHECK(refuses<Error>([] { on_first_rank([] { throw DataLoss("the disk is full"); }); },
                       "the disk is full"));
  CHECK(local_rank() <= me);
  CHECK(refuses([&] { broadcast(tensor(1), {.root = ranks}); }, "there is no rank"));
  CHECK(refuses([] { all_reduce(broadcast_to(tensor(1), {1LL << 31})); }, "send it in parts"));
  CHECK(refuses([] { set_timeout({}); }, "must be positive"));
}

TEST_CASE_METHOD(OnRanks, "ranks that disagree are all told how, and can go on", "[.several]") {
  const bool is_odd_one = me == 1;
  const Tensor x = ones({2}).to(device);
  const std::string at = device == cpu() ? "" : ", on a GPU";
  CHECK(refuses([&] { all_reduce(ones({is_odd_one ? 3 : 2}).to(device)); },
                "rank 0 is at all_reduce of float32[2]" + at +
                    ", but rank 1 is at all_reduce of float32[3]"));
  CHECK(refuses([&] { all_reduce(cast(x, is_odd_one ? float16 : float32)); }, "from float16"));
  CHECK(refuses([&] { all_reduce(x, {is_odd_one ? Reduce::mean : Reduce::sum}); }, "(mean)"));
  CHECK(refuses([&] { broadcast(x, {.root = me}); }, "from rank 1"));
  CHECK(refuses([&] { all_reduce(x, {.name = std::string(500, 'a') + std::to_string(me)}); },
                "differs further on"));
  CHECK(refuses(trace([&] { is_odd_one ? barrier("epoch") : Operation(all_gather(x)); }),
                "rank 1 is at a barrier \"epoch\""));
  CHECK(refuses([&] { reduce_scatter(ones({ranks + 1})); }, "do not divide"));
  CHECK(near(all_reduce(x), x * ranks));
}

TEST_CASE_METHOD(OnRanks, "NCCL carries collectives if each rank has a GPU of its own", "[.nccl]") {
  const auto before = simulated_counts();
  const Tensor x = ones({4}).to(device);
  const Tensor total = all_reduce(x * 2);
  const bool has_own_gpu = ranks <= gpu_count();
  CHECK(of_shared_gpus.all.size() == (has_own_gpu ? 0 : 1));
  if (before && has_own_gpu) {
    const simulator::Counts after = simulated_counts().value_or(*before);
    CHECK(after.collectives == before->collectives + 2);  // with that of faults
    CHECK(after.waits == before->waits);
  }
  CHECK(near(total, x * 2 * ranks));
}

TEST_CASE_METHOD(OnRanks, "one rank's bad value updates no rank's variables", "[.nccl]") {
  // Through the host, that rank throws before it sends anything.
  if (ranks > gpu_count()) return;
  const Variable total(zeros({2}).to(device));
  const Tensor table = ones({3}).to(device);
  const Tensor rows = tensor({0, me == 1 ? 5 : 1}).to(device);
  CHECK(refuses(
      [&] {
        total.assign_add(all_reduce(gather(table, rows)));
        synchronize();
      },
      me == 1 ? "gather: index 5" : "another rank met a bad value"));
  CHECK(near(total.read(), zeros({2})));
}

TEST_CASE("ranks that each see one card find it by their local rank", "[.own-card]") {
  const Warnings warnings;
  const Tensor x = ones({2}).to(cuda(local_rank()));
  CHECK(x.device() == cuda(0));
  CHECK(near(all_reduce(x), full({2}, size())));
  CHECK(warnings.all.empty());
}

#ifdef REEL_HAS_NCCL
// This is all that a machine with one GPU can check.
TEST_CASE("a team of one GPU runs each of NCCL's collectives", "[.gpu]") {
  using namespace detail;
  constexpr std::chrono::hours long_enough(1);
  Accelerator& gpus = accelerator_for(cuda(0));
  const auto team = gpus.join_team({gpus.name_a_team(true), 0, 1, cuda(0), long_enough});
  for (const Routing routing :
       {Routing::all_reduce, Routing::broadcast, Routing::all_gather, Routing::reduce_scatter}) {
    const Tensor x = noise({1000}).to(cuda(0)) + 1;
    const Tensor y = x * 0;
    team->start({routing, float64, 1000, body(x).data, body(y).data}, long_enough);
    team->await();
    CHECK(near(y - x, zeros({1000}), 0));
    CHECK_NOTHROW(team->watch(std::chrono::milliseconds(0)));
  }
  // A simulated stream does nothing until it is waited for, as if another rank had stalled.
  if (simulated_counts()) {
    const Tensor x = ones({1}).to(cuda(0));
    const Variable total(zeros({1}).to(cuda(0)));
    team->start({Routing::all_reduce, float32, 1, body(x).data, body(x).data}, long_enough);
    team->await();
    total.assign_add(x);
    CHECK_NOTHROW(team->watch(long_enough));
    CHECK(refuses<DeadlineExceeded>([&] { team->watch(std::chrono::milliseconds(0)); }, "stalled"));
    CHECK(refuses<DeadlineExceeded>([] { synchronize(); }, "a collective was aborted"));
    CHECK(near(total.read(), zeros({1})));
  }
}

TEST_CASE("joining a team that a rank never comes to ends in time", "[.gpu]") {
  detail::Accelerator& gpus = detail::accelerator_for(cuda(0));
  const detail::TeamPlace place{gpus.name_a_team(true), 0, 2, cuda(0),
                                std::chrono::milliseconds(30)};
  CHECK(refuses<DeadlineExceeded>([&] { gpus.join_team(place); }, "while joining the ranks"));
}
#endif

}  // namespace reel::test
