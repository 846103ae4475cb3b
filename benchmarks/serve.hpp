#pragma once

#include "workload.hpp"

namespace bench {

// Answers each line "WORKLOAD MODE SECONDS" of standard input with a line of JSON. With "alone"
// for the seconds, it first frees all that it holds but that workload in that mode.
void serve(const Workloads& workloads);

}  // namespace bench
