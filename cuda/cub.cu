#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <string>

#include <reel/error.hpp>

#include "cub.hpp"
#include "gpu.hpp"
#include "memory.hpp"

namespace reel::detail::gpu {
namespace {

void check_cub(cudaError_t status) {
  if (status != cudaSuccess) {
    throw FailedPrecondition(std::string("CUB failed: ") + cudaGetErrorString(status));
  }
}

// Given no room, a routine of CUB only says how much it needs.
template <class Routine>
void run_with_room(const Routine& routine) {
  std::size_t bytes = 0;
  check_cub(routine(nullptr, bytes));
  const Temporary room(uint8, {static_cast<std::int64_t>(bytes)});
  check_cub(routine(room.data, bytes));
}

}  // namespace

void sort_by_cub(KeyedValues& items, KeyedValues& spare, long long count, int bits) {
  cub::DoubleBuffer<unsigned long long> keys(items.keys, spare.keys);
  cub::DoubleBuffer<long long> values(items.values, spare.values);
  run_with_room([&](void* room, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(room, bytes, keys, values, count, 0, bits,
                                           current_stream());
  });
  items = {keys.Current(), values.Current()};
  spare = {keys.Alternate(), values.Alternate()};
}

void sum_by_cub(unsigned long long* terms, long long count) {
  run_with_room([&](void* room, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(room, bytes, terms, terms, count, current_stream());
  });
}

}  // namespace reel::detail::gpu
