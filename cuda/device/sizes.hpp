// Sizes that the host and its kernels agree on.
#pragma once

namespace reel::detail::gpu {

inline constexpr int warp_threads = 32;
// In every block, but for one that holds a long row. Grids have one axis, since the others end at
// 65,535.
inline constexpr int block_threads = 256;
inline constexpr int most_block_threads = 1024;

// No load is wider, in bytes.
inline constexpr int widest_load = 16;

// A block is `across` packs wide and `down` rows high. `bands` of them cover a row, and `parts` of
// them take turns at the rows.
struct Tiling {
  long long rows;
  long long columns;
  long long bands;
  long long parts;
  int across;
  int down;
};

// How a thread of a chain gets at its columns of an input.
enum class Reach : unsigned char {
  packed,     // by one load
  strided,    // one by one
  repeated,   // they are all one element
  immediate,  // they are a number that came with the launch
};

}  // namespace reel::detail::gpu
