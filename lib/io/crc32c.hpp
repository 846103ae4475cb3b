#pragma once

#include <cstdint>
#include <string_view>

namespace reel::detail {

// CRC-32C (Castagnoli), rotated and offset as TensorFlow's files store it.
std::uint32_t masked_crc32c(std::string_view bytes);

}  // namespace reel::detail
