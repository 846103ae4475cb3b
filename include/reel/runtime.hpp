#pragma once

#include <cstddef>
#include <string_view>

#include <reel/device.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// The most threads that one op uses. It starts as `REEL_THREADS`, else `OMP_NUM_THREADS`, else
/// the processors that the affinity mask, or OpenMP's places, and the container's quota allow,
/// shared among the ranks that `mpirun` started on this machine; and at most `OMP_THREAD_LIMIT`.
int thread_count();

/// Sets `thread_count()` for the whole process. With 1, reel starts no threads.
void set_thread_count(int count);

/// The vector instructions in use: "baseline", "avx2", "avx512" or "neon". They are the best that
/// the processor has, unless `REEL_INSTRUCTION_SET` names a lesser set.
std::string_view instruction_set();

/// Hands cached memory, packed weights and prepared kernels back to the system. Live tensors are
/// not affected.
void release_cached_memory();

/// The bytes that reel holds on a device for reuse; on the host, those of large blocks.
std::size_t cached_memory(Device device = cpu());

/// Makes the next op that this thread computes throw Cancelled. A signal handler may call it.
/// Updates that were made before stay.
void interrupt() noexcept;

/// The library's version, as "major.minor.patch".
std::string_view version();

}  // namespace reel
#pragma GCC visibility pop
