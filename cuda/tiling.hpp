// How the threads of a launch share the rows and columns of a pass; see device/tile.hpp.
#pragma once

#include <cstdint>

#include "device/sizes.hpp"

namespace reel::detail::gpu {

// Below this many elements a launch takes longer than a pass, so a general kernel does as well as
// one that is compiled for the job.
inline constexpr std::int64_t least_tiled = 1 << 16;

// The most adjacent columns, up to 8, that each thread can take.
constexpr int widest_pack(std::int64_t columns) {
  return columns % 8 == 0 ? 8 : columns % 4 == 0 ? 4 : 1;
}

// The shape of a block, for threads that take `width` columns. It has one part so far.
Tiling tiling_for(std::int64_t rows, std::int64_t columns, int width, bool whole_rows);

int threads_in(const Tiling& tiling);

// Many short parts, which end at about the same time.
void share_rows(Tiling& tiling);

// As many parts as `kernel` can run at once, since each leaves partial results to be joined.
void share_rows_for_sums(Tiling& tiling, const void* kernel);

void launch_tiles(const void* kernel, const Tiling& tiling, const void* argument);

}  // namespace reel::detail::gpu
