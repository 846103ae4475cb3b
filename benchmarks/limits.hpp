// What this machine can do at best, with reel's threads and instructions.
#pragma once

#include "workload.hpp"

namespace bench {

// The seconds that `work` takes at the peak rate of multiply-adds in `dtype`, or at that of memcpy
// on as many bytes; 0 for no work, or on a GPU. Each is measured now, as the best of a few short
// trials.
double least_seconds(const Work& work, reel::DType dtype);

}  // namespace bench
