// Where the parts of a tensor lie, for reel_gdb.py, so that it needs no debugging information.
#include "core/body.hpp"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"

extern "C" [[gnu::visibility("default"), gnu::used]] const std::int32_t reel_tensor_offsets[] = {
    offsetof(reel::detail::Body, data),
    offsetof(reel::detail::Body, dtype),
    offsetof(reel::detail::Body, device),
    offsetof(reel::detail::Body, shape),
    offsetof(reel::detail::Body, strides),
    offsetof(reel::detail::Body, has_value),
    offsetof(reel::detail::Body, shape) + sizeof(reel::detail::Dims)};
#pragma GCC diagnostic pop
