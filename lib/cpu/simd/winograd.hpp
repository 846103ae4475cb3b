#pragma once

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

WinogradLoops winograd_loops();

}  // namespace reel::detail::host::simd
