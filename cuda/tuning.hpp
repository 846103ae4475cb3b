// Choosing among a library's algorithms by trying them.
#pragma once

#include <optional>
#include <string_view>

#include <reel/dtype.hpp>

#include "base/function_ref.hpp"

namespace reel::detail::gpu {

// The fastest of the candidates numbered below `count`, or nothing if none can run.
//
// `run(i)` queues candidate i on the current stream, and is false if that cannot run, as for want
// of memory. It is called several times, so it must not write what it reads. The choice is kept on
// disk and then nothing is run, so `problem` names the library, its version and all that decides
// the candidates. While a graph is captured nothing can be timed, and an unknown problem gets the
// first.
std::optional<int> fastest_of(std::string_view problem, int count, FunctionRef<bool(int)> run);

// Whether the first element of a result is NaN. It waits for the current stream.
bool starts_with_nan(const void* result, DType dtype);

}  // namespace reel::detail::gpu
