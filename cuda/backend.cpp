// The plugin's one entry, and what the parts of core that it links need in turn.
#include <map>

#include "base/fail.hpp"
#include "base/immortal.hpp"
#include "capture.hpp"
#include "chain.hpp"
#include "compiler.hpp"
#include "core/accelerator.hpp"
#include "core/weight_cache.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "loan.hpp"
#include "team.hpp"
#include "transfer.hpp"

namespace reel::detail {
namespace gpu {
namespace {

constinit const PluginHost* plugin_host = nullptr;

void run_on_its_gpu(const KernelCall& call) {
  const Using in_use(call.out().device);
  const auto& own = *static_cast<const Kernel*>(call.context);
  const auto run = [&] {
    own.run({call.inputs, call.outputs, call.attributes, own.context, call.prepared});
  };
  Capture* capture = Capture::current();
  capture != nullptr ? capture->add_step(call, run) : run();
}

std::shared_ptr<const void> prepare_on_its_gpu(const KernelCall& site) {
  const Using in_use(site.out().device);
  return static_cast<const Kernel*>(site.context)->prepare(site);
}

class CudaBackend final : public Accelerator {
 public:
  CudaBackend() {
    for (const auto family : {copy_kernels,          elementwise_kernels, fused_kernels,
                              reduction_kernels,     scan_kernels,        sorting_kernels,
                              gathering_kernels,     softmax_kernels,     cross_entropy_kernels,
                              layer_norm_kernels,    batch_norm_kernels,  pooling_kernels,
                              convolution_kernels,   matmul_kernels,      attention_kernels,
                              random_kernels,        optimizer_kernels,   solver_kernels,
                              factorization_kernels, gamma_kernels,       box_kernels}) {
      for (const Kernel& own : family()) {
        Kernel& wrapped = kernels_[own.opcode] = own;
        wrapped.run = run_on_its_gpu;
        wrapped.prepare = own.prepare != nullptr ? prepare_on_its_gpu : nullptr;
        wrapped.context = &own;
      }
    }
  }

  int count() override { return Gpu::count(); }

  Buffer allocate(std::size_t bytes, Device device) override {
    return Gpu::of(device).pool->allocate(bytes);
  }

  const Kernel* find_kernel(Opcode opcode) override {
    const auto found = kernels_.find(opcode);
    return found == kernels_.end() ? nullptr : &found->second;
  }

  bool can_fuse(Opcode opcode, std::span<const Array* const> inputs,
                std::span<const Array* const> outputs) override {
    return can_chain(opcode, inputs, outputs);
  }

  bool takes_epilogue(bool is_convolution, const ChainAttributes& chain,
                      std::span<const Array* const> inputs,
                      std::span<const Array* const> outputs) override {
    return gpu::takes_epilogue(is_convolution, chain, inputs, outputs);
  }

  void copy(const Array& from, const Array& to) override { copy_anywhere(from, to); }

  void release_cached_memory() override {
    release_compiled_kernels();
    Gpu::for_each_open([](Gpu& gpu) {
      const std::lock_guard no_capture(gpu.libraries);
      gpu.pool->release();
      gpu.staging->release();
    });
  }

  std::size_t cached_bytes(Device device) override { return Gpu::of(device).pool->idle_bytes(); }

  Usage take_usage() override {
    Usage total;
    Gpu::for_each_open([&](Gpu& gpu) {
      const Usage own = gpu.pool->take_usage();
      total = {total.now + own.now, total.most + own.most};
    });
    return total;
  }

  void synchronize() override {
    Gpu::for_each_open([](Gpu& gpu) { gpu.fault.wait_and_throw(); });
  }

  void begin_update(Device device) override {
    const Using in_use(device);
    Gpu::current().fault.throw_if_known();
    Updating::turn(true);
  }

  void end_update() override { Updating::turn(false); }

  void put_back_after_fault(const Array& old, const Array& fresh) override {
    const Using in_use(fresh.device);
    Gpu::current().fault.throw_if_known();
    gpu::put_back_after_fault(old, fresh);
  }

  void run_segment(Device device, std::span<const Array* const> arrays, std::shared_ptr<void>& kept,
                   FunctionRef<void(bool is_recorded)> work) override {
    const Using in_use(device);
    Gpu::current().fault.throw_if_known();
    gpu::run_segment(arrays, kept, work);
  }

  std::shared_ptr<const void> start_loan(Device device, void* stream, bool reel_gives,
                                         std::shared_ptr<const void> owner) override {
    return std::make_shared<Loan>(Gpu::of(device), stream, reel_gives, std::move(owner));
  }

  std::string uuid_of(Device device) override { return Gpu::of(device).uuid(); }

  std::string name_a_team(bool leads) override { return new_team_name(leads); }

  std::unique_ptr<GpuTeam> join_team(const TeamPlace& place) override { return make_team(place); }

 private:
  std::map<Opcode, Kernel> kernels_;
};

}  // namespace

Allowances allowances() { return plugin_host->allowances(); }

}  // namespace gpu

Backend& cpu_backend() { return gpu::plugin_host->cpu; }

Backend& backend_for(Device device) {
  return device == cpu() ? cpu_backend() : immortal<gpu::CudaBackend>();
}

void clear_weight_cache() noexcept { gpu::plugin_host->clear_weight_cache(); }

void warn(std::string_view message) { gpu::plugin_host->warn(message); }

}  // namespace reel::detail

extern "C" [[gnu::visibility("default")]] reel::detail::Accelerator* reel_open_plugin(
    const char* version, const reel::detail::PluginHost* host) {
  if (std::string_view(version) != REEL_VERSION) {
    return nullptr;
  }
  reel::detail::gpu::plugin_host = host;
  return &reel::detail::immortal<reel::detail::gpu::CudaBackend>();
}
