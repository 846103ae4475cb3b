// How much memory this process has.
#pragma once

#include <malloc.h>

#include "support/support.hpp"

namespace reel::test {

inline double megabytes_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / (1 << 20);
}

inline double resident_megabytes() {
  malloc_trim(0);
  const std::string status = read_file("/proc/self/status");
  return std::stod(status.substr(status.find("VmRSS:") + 6)) / 1024;
}

}  // namespace reel::test
