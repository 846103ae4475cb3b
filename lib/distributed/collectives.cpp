#include "distributed/collectives.hpp"

#include <climits>

#include <reel/distributed.hpp>

#include "core/list.hpp"
#include "distributed/world.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

struct CollectiveAttributes {
  bool operator==(const CollectiveAttributes&) const = default;

  std::string name;
  const char* function = "";  // what the user called, if it was composed of this
  int root = 0;
  bool waits = true;
};

const std::string& name_in(Attributes attributes) {
  return attributes.as<CollectiveAttributes>().name;
}

std::string with_name(std::string text, const std::string& name) {
  return name.empty() ? std::move(text) : fmt::format("{} \"{}\"", text, name);
}

template <Routing routing>
void infer_collective(Inputs in, Attributes attributes, Specs& out) {
  require(in[0], Accepts::numbers_or_bools);
  Shape shape = in[0].shape();
  const int ranks = distributed::size();
  if (const int root = attributes.as<CollectiveAttributes>().root; root < 0 || root >= ranks) {
    fail("there is no rank {} among {}", root, ranks);
  }
  if (shape.size() > INT_MAX) {
    fail("{} has more than {} elements; send it in parts", describe(in[0]), INT_MAX);
  }
  if (routing == Routing::all_gather || routing == Routing::reduce_scatter) {
    if (shape.rank() == 0) {
      fail("needs an axis of rows, got {}", describe(in[0]));
    }
    if (shape.rank() > 0 && shape[0] != unknown) {
      if (routing == Routing::reduce_scatter && shape[0] % ranks != 0) {
        fail("the rows of {} do not divide among {} ranks", describe(in[0]), ranks);
      }
      shape.set(0, routing == Routing::all_gather ? shape[0] * ranks : shape[0] / ranks);
    }
  }
  out.push_back({in[0].dtype(), shape});
}

template <Routing routing>
Tensors run_collective(Inputs in, Attributes attributes) {
  World* world = World::joined();
  if (world == nullptr) {
    return {retained(in[0])};
  }
  const auto& [name, function, root, waits] = attributes.as<CollectiveAttributes>();
  Specs specs;
  infer_collective<routing>(in, attributes, specs);
  const std::string description =
      fmt::format("{} of {}{}", function, describe(in[0]),
                  routing == Routing::broadcast ? fmt::format(" from rank {}", root) : "");
  const Tensor result =
      world->start(with_name(description, name), routing, in[0], specs[0].shape, root);
  // A NanCheck reads every result at once.
  waits || listeners.checks_nan ? world->await() : world->continue_in_background();
  return {alias(result)};
}

template <Routing routing>
constexpr Primitive collective(std::string_view name, std::string_view function,
                               void (*gradient)(Backward&)) {
  return {.name = name,
          .function = function,
          .infer = infer_collective<routing>,
          .gradient = gradient,
          .keeps = Keeps::shapes,
          .run = run_collective<routing>,
          .effect = Effect::writes,
          .is_collective = true};
}

Tensor summed_upstream(const Backward& b) {
  return distributed::all_reduce(b.grad(), {.name = name_in(b.attributes)});
}

}  // namespace

REEL_PRIMITIVE(all_reduce_op) = collective<Routing::all_reduce>("AllReduce", "all_reduce",
                                                                [](Backward& b) {
                                                                  b.results[0] = summed_upstream(b);
                                                                });

REEL_PRIMITIVE(broadcast_from_op) =
    collective<Routing::broadcast>("Broadcast", "broadcast", [](Backward& b) {
      const bool is_root = distributed::rank() == b.attributes.as<CollectiveAttributes>().root;
      b.results[0] = where(tensor(is_root), summed_upstream(b), 0);
    });

REEL_PRIMITIVE(all_gather_op) =
    collective<Routing::all_gather>("AllGather", "all_gather", [](Backward& b) {
      b.results[0] = distributed::reduce_scatter(b.grad(), {name_in(b.attributes)});
    });

REEL_PRIMITIVE(reduce_scatter_op) =
    collective<Routing::reduce_scatter>("ReduceScatter", "reduce_scatter", [](Backward& b) {
      b.results[0] = distributed::all_gather(b.grad(), {.name = name_in(b.attributes)});
    });

REEL_PRIMITIVE(await_op){
    .name = "AwaitCollectives",
    .function = "all_reduce",
    .infer = like_input<Accepts::floats>,
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .run = [](Inputs in, Attributes) -> Tensors {
      if (World* world = World::joined()) {
        world->await();
      }
      return {retained(in[0])};
    },
    .effect = Effect::writes,
    .is_collective = true,
};

// Its input only makes it an op.
REEL_PRIMITIVE(rank_barrier_op){
    .name = "RankBarrier",
    .function = "barrier",
    .infer = like_input<Accepts::anything>,
    .run = [](Inputs in, Attributes attributes) -> Tensors {
      if (World* world = World::joined()) {
        world->meet(with_name("a barrier", name_in(attributes)));
      }
      return {retained(in[0])};
    },
    .effect = Effect::writes,
    .is_collective = true,
};

Tensor start_all_reduce(const Tensor& x, std::string name) {
  return apply(
      all_reduce_op, {x},
      CollectiveAttributes{.name = std::move(name), .function = "all_reduce", .waits = false});
}

Tensor finish_all_reduce(const Tensor& started) { return apply(await_op, {started}); }

namespace {

// In a type that MPI and NCCL both sum. Integers wrap as they would in their own.
Tensor summed(const Primitive& primitive, const Tensor& x, CollectiveAttributes attributes,
              bool as_mean = false) {
  require(x, Accepts::numbers);
  const DType dtype = x.dtype();
  const DType wide = is_floating(dtype)      ? computed_as(dtype)
                     : item_size(dtype) == 8 ? int64
                                             : int32;
  if (wide != dtype) {
    attributes.name +=
        fmt::format("{}from {}", attributes.name.empty() ? "" : ", ", to_string(dtype));
  }
  const Tensor total = apply(primitive, {cast(x, wide)}, attributes);
  return cast(as_mean ? total / distributed::size() : total, dtype);
}

// Padded to the longest, and cut again.
Tensor ragged_rows(const Tensor& x, const CollectiveAttributes& attributes) {
  known_rank(x, 1);
  const Tensor counts = apply(all_gather_op, {extents_of(x, 0, 1)}, attributes);
  const Tensor longest = max(counts);
  const Tensor padding =
      filled(joined({longest - extent_of(x, 0), extents_of(x, 1)}), 0, x.dtype());
  const Tensor is_row = arange(longest) < expand_dims(counts, 1);
  return gather(apply(all_gather_op, {concat({x, padding})}, attributes),
                flatnonzero(reshape(is_row, {-1})));
}

}  // namespace
}  // namespace detail

namespace distributed {

using namespace detail;

Tensor all_reduce(const Tensor& x, const AllReduceOptions& options) {
  return composed("all_reduce", [&] {
    const auto& [how, name] = options;
    const char* function = how == Reduce::sum    ? "all_reduce"
                           : how == Reduce::mean ? "all_reduce (mean)"
                           : how == Reduce::max  ? "all_reduce (max)"
                                                 : "all_reduce (min)";
    if (how == Reduce::sum || (how == Reduce::mean && is_floating(x.dtype()))) {
      return summed(all_reduce_op, x, {name, function}, how == Reduce::mean);
    }
    // MPI's and NCCL's own would lose NaNs, and round integers in other ways.
    require(x, Accepts::numbers);
    const Tensor each =
        apply(all_gather_op, {expand_dims(x, 0)}, CollectiveAttributes{name, function});
    return how == Reduce::mean ? mean(each, 0) : how == Reduce::max ? max(each, 0) : min(each, 0);
  });
}

Tensor broadcast(const Tensor& x, const BroadcastOptions& options) {
  return apply(broadcast_from_op, {x},
               CollectiveAttributes{options.name, "broadcast", options.root});
}

Tensor all_gather(const Tensor& x, const AllGatherOptions& options) {
  return composed("all_gather", [&] {
    return options.ragged
               ? ragged_rows(x, {options.name, "all_gather (ragged)"})
               : apply(all_gather_op, {x}, CollectiveAttributes{options.name, "all_gather"});
  });
}

Tensor reduce_scatter(const Tensor& x, const ReduceScatterOptions& options) {
  return composed("reduce_scatter",
                  [&] { return summed(reduce_scatter_op, x, {options.name, "reduce_scatter"}); });
}

Operation barrier(std::string_view name) {
  return apply(rank_barrier_op, {tensor(true)}, CollectiveAttributes{std::string(name)});
}

}  // namespace distributed
}  // namespace reel
