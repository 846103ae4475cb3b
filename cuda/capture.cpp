#include "capture.hpp"

#include <algorithm>
#include <list>
#include <unordered_set>

#include "status.hpp"

// CUDA 13 gave these forms the plain names.
#if CUDART_VERSION < 13000
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#define cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2
#endif

namespace reel::detail::gpu {
namespace {

constinit thread_local Capture* current_capture = nullptr;

// A graph holds addresses. The allocator hands out the same few from step to step, so a segment
// keeps a graph for each set that comes again, and never has to copy its inputs and outputs.
struct Segment {
  struct Variant {
    std::vector<const void*> addresses;
    Allowances allowed;
    std::unique_ptr<Capture> graph;
  };

  static constexpr std::size_t most_variants = 8;

  std::list<Variant> variants;  // latest first
  bool refused = false;
};

// From its lowest address to the one past its highest.
std::pair<std::uintptr_t, std::uintptr_t> addresses_of(const Array& array) {
  const auto item = static_cast<std::int64_t>(item_size(array.dtype));
  auto begin = reinterpret_cast<std::uintptr_t>(array.data);
  std::uintptr_t end = begin + item;
  for (int axis = 0; axis < array.rank(); ++axis) {
    (array.strides[axis] < 0 ? begin : end) += (array.shape[axis] - 1) * array.strides[axis] * item;
  }
  return {begin, end};
}

}  // namespace

Capture* Capture::current() { return current_capture; }

Capture::~Capture() {
  try {
    if (driver_is_gone()) {
      return;
    }
    const Using in_use(gpu_);
    if (graph_ != nullptr) {
      check_quietly(cudaGraphExecDestroy(graph_), "freeing a graph");
    }
    if (stream_ != nullptr) {
      check_quietly(cudaStreamDestroy(stream_), "freeing a graph");
    }
  } catch (const std::exception& error) {
    try_to_warn(error.what());
  }
}

void Capture::record(FunctionRef<void()> work) {
  // On a stream of its own, since other threads go on using the GPU's. Relaxed, for cudaMalloc.
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "capturing a graph");
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capturing a graph");
  std::exception_ptr error;
  current_capture = this;
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  current_capture = nullptr;
  rest_at_most(0, 0);
  steps_ = {};
  cudaGraph_t captured = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream_, &captured);
  if (status == cudaSuccess && !error) {
    status = cudaGraphGetNodes(captured, nullptr, &nodes_);
  }
  if (status == cudaSuccess && !error) {
    status = cudaGraphInstantiateWithFlags(&graph_, captured, 0);
  }
  if (captured != nullptr) {
    check_quietly(cudaGraphDestroy(captured), "capturing a graph");
  }
  check(status, "capturing a graph");
  if (error) {
    std::rethrow_exception(error);
  }
}

Capture::Nodes Capture::awaited_nodes() const {
  cudaStreamCaptureStatus state{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream_, &state, nullptr, nullptr, &nodes, &edges, &count),
        "capturing a graph");
  return {nodes, nodes + count};
}

// The next launch will come after `nodes` and `steps`, and nothing else.
void Capture::await(Nodes nodes, const std::vector<int>& steps) const {
  for (const int step : steps) {
    if (step < std::ssize(steps_.last_nodes)) {
      nodes.insert(nodes.end(), steps_.last_nodes[step].begin(), steps_.last_nodes[step].end());
    }
  }
  // In the order of the steps and not of their addresses, so that each run builds the same graph.
  std::unordered_set<cudaGraphNode_t> seen;
  std::erase_if(nodes, [&](cudaGraphNode_t node) { return !seen.insert(node).second; });
  check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies),
        "capturing a graph");
}

void Capture::add_step(const KernelCall& call, FunctionRef<void()> launch_kernels) {
  const int step = steps_.current = static_cast<int>(steps_.last_nodes.size());
  steps_.last_nodes.emplace_back();
  std::vector<int> earlier;
  for (const bool writes : {false, true}) {
    for (const Array* array : writes ? call.outputs : call.inputs) {
      if (array->device == gpu_.device && array->size != 0) {
        const auto [begin, end] = addresses_of(*array);
        steps_.hazards.use(step, begin, end, writes, earlier);
      }
    }
  }
  await({}, earlier);
  launch_kernels();
  steps_.last_nodes[step] = awaited_nodes();
}

void Capture::add_side_step(const Array& input, FunctionRef<void()> launch_kernels) {
  const int outer = steps_.current;
  const Nodes awaited = awaited_nodes();
  const Array* const inputs[] = {&input};
  add_step({inputs, {}, {}, nullptr, nullptr}, launch_kernels);
  steps_.current = outer;
  await(awaited, {static_cast<int>(steps_.last_nodes.size()) - 1});
}

void Capture::join(std::vector<int>& own_kind, const std::vector<int>& other_kind) const {
  if (own_kind.empty() || own_kind.back() != steps_.current) {
    own_kind.push_back(steps_.current);
    await(awaited_nodes(), other_kind);
  }
}

void Capture::note_taken(void* block, std::size_t size) {
  const auto begin = reinterpret_cast<std::uintptr_t>(block);
  std::vector<int> earlier;
  steps_.hazards.use(steps_.current, begin, begin + size, true, earlier);
  if (!earlier.empty()) {
    await(awaited_nodes(), earlier);
  }
}

void Capture::note_freed(void* block, std::size_t size) {
  steps_.resting.emplace_back(block, size);
  steps_.resting_bytes += size;
  rest_at_most(32, 32 << 20);
}

void Capture::rest_at_most(std::size_t blocks, std::size_t bytes) {
  for (; steps_.resting.size() > blocks || steps_.resting_bytes > bytes;
       steps_.resting.pop_front()) {
    const auto [block, size] = steps_.resting.front();
    gpu_.pool->for_graphs.give(block, size);
    steps_.resting_bytes -= size;
  }
}

void Capture::launch() const { check(cudaGraphLaunch(graph_, gpu_.stream), "launching a graph"); }

void run_segment(std::span<const Array* const> arrays, std::shared_ptr<void>& kept,
                 FunctionRef<void(bool is_recorded)> work) {
  if (!kept) {
    kept = std::make_shared<Segment>();
  }
  auto& [variants, refused] = *static_cast<Segment*>(kept.get());
  if (refused) {
    return work(false);
  }
  const auto found = std::ranges::find_if(variants, [&](const Segment::Variant& variant) {
    return variant.allowed == allowances() &&
           std::ranges::equal(variant.addresses, arrays, {}, {}, &Array::data);
  });
  if (found == variants.end()) {
    // A first run also compiles kernels and chooses algorithms, which a capture must not.
    work(false);
    variants.push_front({{}, allowances(), nullptr});
    for (const Array* array : arrays) {
      variants.front().addresses.push_back(array->data);
    }
    if (variants.size() > Segment::most_variants) {
      variants.pop_back();
    }
    return;
  }
  variants.splice(variants.begin(), variants, found);
  const std::lock_guard lock(Gpu::current().libraries);
  try {
    if (!found->graph || !found->graph->is_usable()) {
      (found->graph = std::make_unique<Capture>())->record([&] { work(true); });
    }
  } catch (const ResourceExhausted&) {
    variants.erase(found);
    return work(false);  // which can empty the cache
  } catch (const Error& error) {
    warn(fmt::format("part of a plan runs launch by launch, since it could not be captured: {}",
                     error.what()));
    refused = true;
    variants.clear();
    return work(false);
  }
  // One kernel is launched sooner by itself.
  if (found->graph->nodes() <= 1) {
    refused = true;
    variants.clear();
    return work(false);
  }
  found->graph->launch();
}

}  // namespace reel::detail::gpu
