// What a kind of device provides: memory, and kernels by their opcodes.
#pragma once

#include <memory>
#include <span>

#include "core/array.hpp"
#include "core/attributes.hpp"
#include "core/elementwise_loop.hpp"
#include "core/opcode.hpp"

namespace reel::detail {

struct ChainAttributes;

// One run of a kernel. The inputs have passed the primitive's shape rule and may have any strides.
// The outputs are row-major, and not all empty.
struct KernelCall {
  std::span<const Array* const> inputs;
  std::span<const Array* const> outputs;
  Attributes attributes;
  const void* context;                    // the Kernel's
  const void* prepared;                   // what its `prepare` gave a plan; null in eager code
  const BufferHeader* weights = nullptr;  // where its `packed_input` lies, if in a buffer

  const Array& in(std::size_t i) const { return *inputs[i]; }
  const Array& out(std::size_t i = 0) const { return *outputs[i]; }
};

struct Kernel {
  Opcode opcode;
  void (*run)(const KernelCall&);
  const void* context = nullptr;
  // For an elementwise op on the host: its loops for float32 and float64.
  ElementwiseLoop loops[2] = {};
  // On a GPU, a bit for each of the first inputs: those that must be on the host, since they hold
  // sizes or axes, and those that may be if they are a single number.
  std::uint8_t host_inputs = 0;
  std::uint8_t host_scalars = 0;
  // False if it may wait for the GPU's stream, or for another reason cannot be in a CUDA graph.
  bool capturable = true;
  // Works out all that follows from a call's types, shapes, strides and attributes. A plan asks
  // once, and its runs share the answer. The arrays' addresses tell only their alignment.
  std::shared_ptr<const void> (*prepare)(const KernelCall& site) = nullptr;
  // The input that it rearranges before it starts. For weights, that is done once.
  int packed_input = -1;
};

// A `Kernel::prepare` that makes a `T` from the site.
template <class T>
std::shared_ptr<const void> prepare_as(const KernelCall& site) {
  return std::make_shared<const T>(site);
}

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Buffer allocate(std::size_t bytes, Device device) = 0;
  // Null if there is none. The answer is kept, so it must not change.
  virtual const Kernel* find_kernel(Opcode opcode) = 0;
  // Whether the op can be a link of a FusedElementwise. The arrays give only types and shapes.
  virtual bool can_fuse(Opcode opcode, std::span<const Array* const> inputs,
                        std::span<const Array* const> outputs) = 0;
  // Whether a product or convolution can run `chain` as its epilogue. `inputs` are the chain's.
  virtual bool takes_epilogue(bool is_convolution, const ChainAttributes& chain,
                              std::span<const Array* const> inputs,
                              std::span<const Array* const> outputs) = 0;
  // Copies between arrays of one shape, converting the elements. One of them may be on the host.
  virtual void copy(const Array& from, const Array& to) = 0;
  virtual void release_cached_memory() = 0;
};

// Defined by the CPU backend, which is always linked.
Backend& cpu_backend();

// Throws if the device is not there.
Backend& backend_for(Device device);

}  // namespace reel::detail
