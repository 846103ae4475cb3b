// Choosing among cuDNN's engines, and among the methods to put a job to it. Choices are kept in
// memory, and those made by timing also on disk.
#pragma once

#include <optional>
#include <string_view>

#include "base/function_ref.hpp"
#include "dnn_graph.hpp"

namespace reel::detail::gpu::dnn {

// A tiny problem is not worth timing, and gets the first candidate that runs.
enum class Choose : bool { first, fastest };

// Queues `problem`. False if no engine takes it. A ReLU lets NaN through.
bool solve(const Problem& problem, const Addresses& addresses, Choose choose);

// Does the job that `problem` stands for by one of the methods numbered below `methods`, and tells
// which. `run` is false for a method that is refused. It may be called many times, so it must not
// write what it reads.
std::optional<int> run_one_method(const Problem& problem, int methods, Choose choose,
                                  FunctionRef<bool(int)> run);

// Whether `run` is being called only to be timed.
bool is_timing();

// Says why the latest `solve` failed, and that a slower kernel does `job`. Only once for each, and
// only for the first few.
void warn_of_refusal(std::string_view job);

}  // namespace reel::detail::gpu::dnn
