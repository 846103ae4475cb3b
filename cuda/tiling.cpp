#include "tiling.hpp"

#include <algorithm>
#include <bit>

#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"

namespace reel::detail::gpu {

Tiling tiling_for(std::int64_t rows, std::int64_t columns, int width, bool whole_rows) {
  const std::int64_t packs = columns / width;
  std::int64_t across = 0;
  if (whole_rows) {
    across = packs <= warp_threads
                 ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(packs)))
                 : ceil_div(packs, warp_threads) * warp_threads;
  } else {
    // A warp is wide enough for the memory, and a high block leaves few partial sums.
    across = std::min<std::int64_t>(
        packs, rows >= block_threads / warp_threads ? warp_threads : block_threads);
  }
  return {.rows = rows,
          .columns = columns,
          .bands = ceil_div(packs, across),
          .parts = 1,
          .across = static_cast<int>(across),
          .down = static_cast<int>(std::max<std::int64_t>(block_threads / across, 1))};
}

int threads_in(const Tiling& tiling) {
  return static_cast<int>(ceil_div(tiling.across * tiling.down, warp_threads)) * warp_threads;
}

void share_rows(Tiling& tiling) {
  // Enough to pay for loading what belongs to the columns.
  constexpr std::int64_t most_turns = 8;
  const std::int64_t turns = ceil_div(tiling.rows, tiling.down);
  const std::int64_t filling = std::int64_t{16} * Gpu::current().processors;
  tiling.parts =
      ceil_div(turns, std::clamp<std::int64_t>(turns * tiling.bands / filling, 1, most_turns));
}

void share_rows_for_sums(Tiling& tiling, const void* kernel) {
  constexpr std::int64_t least_turns = 4;
  constexpr std::int64_t most_turns = 256;  // which keeps sums accurate
  int resident = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, threads_in(tiling), 0),
        "asking about a kernel");
  const std::int64_t turns = ceil_div(tiling.rows, tiling.down);
  tiling.parts =
      std::clamp<std::int64_t>(std::int64_t{resident} * Gpu::current().processors / tiling.bands,
                               ceil_div(turns, most_turns), ceil_div(turns, least_turns));
}

void launch_tiles(const void* kernel, const Tiling& tiling, const void* argument) {
  launch_grid(kernel, tiling.bands * tiling.parts, threads_in(tiling), argument);
}

}  // namespace reel::detail::gpu
