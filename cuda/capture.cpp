#include "capture.hpp"

#include <algorithm>
#include <list>

#include "status.hpp"

namespace reel::detail::gpu {
namespace {

constinit thread_local Capture* current_capture = nullptr;

// A graph holds addresses. The allocator hands out the same few from step to step, so a stretch
// keeps a graph for each set that comes again, and never has to copy its inputs and outputs.
struct Stretch {
  struct Variant {
    std::vector<const void*> addresses;
    Allowances allowed;
    std::unique_ptr<Capture> graph;
  };

  static constexpr std::size_t most_variants = 8;

  std::list<Variant> variants;  // latest first
  bool refused = false;
};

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
  cudaGraph_t captured = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream_, &captured);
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

void Capture::launch() const { check(cudaGraphLaunch(graph_, gpu_.stream), "launching a graph"); }

void run_stretch(std::span<const Array* const> arrays, std::shared_ptr<void>& kept,
                 FunctionRef<void()> work) {
  if (!kept) {
    kept = std::make_shared<Stretch>();
  }
  auto& [variants, refused] = *static_cast<Stretch*>(kept.get());
  if (refused) {
    return work();
  }
  const auto found = std::ranges::find_if(variants, [&](const Stretch::Variant& variant) {
    return variant.allowed == allowances() &&
           std::ranges::equal(variant.addresses, arrays, {}, {}, &Array::data);
  });
  if (found == variants.end()) {
    // A first run also compiles kernels and chooses algorithms, which a capture must not.
    work();
    variants.push_front({{}, allowances(), nullptr});
    for (const Array* array : arrays) {
      variants.front().addresses.push_back(array->data);
    }
    if (variants.size() > Stretch::most_variants) {
      variants.pop_back();
    }
    return;
  }
  variants.splice(variants.begin(), variants, found);
  const std::lock_guard lock(Gpu::current().libraries);
  try {
    if (!found->graph || !found->graph->is_usable()) {
      (found->graph = std::make_unique<Capture>())->record(work);
    }
  } catch (const ResourceExhausted&) {
    variants.erase(found);
    return work();  // which can empty the cache
  } catch (const Error& error) {
    warn(fmt::format("part of a plan runs launch by launch, since it could not be captured: {}",
                     error.what()));
    refused = true;
    variants.clear();
    return work();
  }
  found->graph->launch();
}

}  // namespace reel::detail::gpu
