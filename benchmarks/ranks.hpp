// What training together costs the ranks of a job.
#pragma once

#include "workload.hpp"

namespace bench {

// Prints the throughput of `together` as a share of that of `apart`, on every rank at once.
void print_scaling(const Workload& apart, const Workload& together, double seconds);

}  // namespace bench
