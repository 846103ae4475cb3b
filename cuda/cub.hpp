// CUB's sort and scan, on the current GPU. Each has one type, since each takes long to compile.
#pragma once

namespace reel::detail::gpu {

// Two arrays on a GPU.
struct KeyedValues {
  unsigned long long* keys;
  long long* values;
};

// Sorts `items` by the low `bits` of the keys, keeping the order of equal ones. It may swap the
// arrays of `items` and `spare`.
void sort_by_cub(KeyedValues& items, KeyedValues& spare, long long count, int bits);

// Running sums, in place.
void sum_by_cub(unsigned long long* terms, long long count);

}  // namespace reel::detail::gpu
