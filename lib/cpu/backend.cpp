#include "core/backend.hpp"

#include "base/immortal.hpp"
#include "cpu/epilogue.hpp"
#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/parallel.hpp"

namespace reel::detail {
namespace {

class CpuBackend final : public Backend {
 public:
  Buffer allocate(std::size_t bytes, Device /*device*/) override { return host_buffer(bytes); }

  const Kernel* find_kernel(Opcode opcode) override {
    using namespace host;
    for (const auto family :
         {elementwise_kernels, copy_kernels,          reduction_kernels,   scan_kernels,
          gathering_kernels,   sorting_kernels,       matmul_kernels,      factorization_kernels,
          softmax_kernels,     normalization_kernels, convolution_kernels, pooling_kernels,
          box_kernels,         random_kernels,        optimizer_kernels,   chain_kernels,
          layer_norm_kernels,  group_norm_kernels,    rotary_kernels,      attention_kernels}) {
      for (const Kernel& kernel : family()) {
        if (kernel.opcode == opcode) {
          return &kernel;
        }
      }
    }
    return nullptr;
  }

  bool can_fuse(Opcode opcode, std::span<const Array* const> inputs,
                std::span<const Array* const> outputs) override {
    SmallVector<DType, 4> types;
    for (const Array* input : inputs) {
      types.push_back(input->dtype);
    }
    return outputs.size() == 1 && host::can_chain(opcode, types, outputs[0]->dtype);
  }

  bool takes_epilogue(bool is_convolution, const ChainAttributes& chain,
                      std::span<const Array* const> inputs,
                      std::span<const Array* const> outputs) override {
    return host::Epilogue::suits(is_convolution, chain, inputs, outputs);
  }

  void copy(const Array& from, const Array& to) override { host::copy(from, to); }

  void release_cached_memory() override {
    host::onednn::forget_primitives();
    host::release_caches_of_workers();
  }
};

}  // namespace

Backend& cpu_backend() { return immortal<CpuBackend>(); }

}  // namespace reel::detail
