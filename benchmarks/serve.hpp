#pragma once

#include "workload.hpp"

namespace bench {

// Answers each line "WORKLOAD MODE SECONDS" of standard input with a line of JSON.
void serve(const Workloads& workloads);

}  // namespace bench
