// The backend of GPUs. It is a plugin, since linking cuBLAS would cost every process 100 ms.
#pragma once

#include <string>

#include "base/function_ref.hpp"
#include "core/backend.hpp"
#include "core/exchange.hpp"
#include "core/usage.hpp"

namespace reel::detail {

// What the user has given up for speed.
struct Allowances {
  bool tf32 = false;
  bool nondeterminism = false;
  bool operator==(const Allowances&) const = default;
};

class Accelerator : public Backend {
 public:
  virtual int count() = 0;
  virtual std::size_t cached_bytes(Device device) = 0;
  // Of all GPUs, but for the temporaries of captured graphs.
  virtual Usage take_usage() = 0;
  virtual void synchronize() = 0;
  // As in update_guard.hpp. `fresh` is row-major, and has the shape of `old`.
  virtual void begin_update(Device device) = 0;
  virtual void end_update() = 0;
  virtual void put_back_after_fault(const Array& old, const Array& fresh) = 0;
  // Does `work`, which only runs kernels on `device`. What it does must depend on nothing but the
  // addresses of `arrays`, so that the backend may record it in `kept` and repeat that. `work` is
  // told whether it is being recorded, in which case nothing runs if it throws.
  virtual void run_segment(Device device, std::span<const Array* const> arrays,
                           std::shared_ptr<void>& kept,
                           FunctionRef<void(bool is_recorded)> work) = 0;
  // For memory that `owner` keeps, and that passes between reel and a library which works on
  // `stream`. The taker's stream waits for the giver's. When the result is destroyed, the giver's
  // waits for the taker's, and then `owner` is let go.
  virtual std::shared_ptr<const void> start_loan(Device device, void* stream, bool reel_gives,
                                                 std::shared_ptr<const void> owner) = 0;
  // 16 bytes that tell the card from all others.
  virtual std::string uuid_of(Device device) = 0;
  // Both throw without NCCL. The leader makes a name, which replaces the others' blank ones.
  virtual std::string name_a_team(bool leads) = 0;
  virtual std::unique_ptr<GpuTeam> join_team(const TeamPlace& place) = 0;
};

// What the plugin gets from the library.
struct PluginHost {
  Backend& cpu;
  void (*warn)(std::string_view);
  Allowances (*allowances)();
  void (*clear_weight_cache)() noexcept;
};

// Throws if that GPU is not there.
Accelerator& accelerator_for(Device device);

// Null unless something has loaded it.
Accelerator* loaded_accelerator();

// For `own_gpu_index`, once the ranks have joined.
void note_local_rank(int rank);

// Why there is no GPU beyond the first `gpu_count()`.
std::string why_no_gpu();

}  // namespace reel::detail
