// zlib has only the other CRC-32, and Debian 12 has no C++ library for this one.
#include "io/crc32c.hpp"

#include <array>
#include <bit>
#include <cstring>

namespace reel::detail {
namespace {

// tables[k][b] is the remainder of byte b followed by k zero bytes.
constexpr auto tables = [] {
  constexpr std::uint32_t polynomial = 0x82F63B78;
  std::array<std::array<std::uint32_t, 256>, 8> made{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : made) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * polynomial);
      table[byte] = crc;
    }
  }
  return made;
}();

static_assert(std::endian::native == std::endian::little, "files are read and written in place");

}  // namespace

std::uint32_t masked_crc32c(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), 8);
    word ^= crc;
    crc = 0;
    for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> (8 * i) & 0xFF];
  }
  for (const char byte : bytes) {
    crc = (crc >> 8) ^ tables[0][(crc ^ static_cast<unsigned char>(byte)) & 0xFF];
  }
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

}  // namespace reel::detail
