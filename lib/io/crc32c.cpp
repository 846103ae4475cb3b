// zlib has only the other CRC-32, and Debian 12 has no C++ library for this one.
#include "io/crc32c.hpp"

#include <array>
#include <bit>
#include <cstring>

namespace reel::detail {
namespace {

constexpr std::uint32_t polynomial = 0x82F63B78;

// The product of two polynomials, modulo that one. The top bit is the constant term.
constexpr std::uint32_t times(std::uint32_t a, std::uint32_t b) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= (a >> 31) * b;
    b = (b >> 1) ^ ((b & 1) * polynomial);
  }
  return product;
}

// What a remainder is multiplied by as this many zero bytes follow.
constexpr std::uint32_t shift_for(std::uint64_t bytes) {
  std::uint32_t power = 1U << 31;
  for (std::uint32_t square = 1U << 23; bytes != 0; bytes /= 2, square = times(square, square)) {
    if (bytes % 2 == 1) power = times(power, square);
  }
  return power;
}

// tables[k][b] is the remainder of byte b followed by k zero bytes.
constexpr auto tables = [] {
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

std::uint32_t add_word(std::uint32_t crc, std::uint64_t word) {
  word ^= crc;
  crc = 0;
  for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> (8 * i) & 0xFF];
  return crc;
}

std::uint64_t word_at(const char* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

#ifdef __x86_64__
[[gnu::target("sse4.2")]] std::uint32_t by_instruction(std::uint64_t crc, std::string_view words) {
  // The instruction takes three cycles, so three parts are summed at once.
  constexpr std::size_t part = 16 << 10;
  constexpr std::uint32_t shift = shift_for(part);
  for (; words.size() >= 3 * part; words.remove_prefix(3 * part)) {
    std::uint64_t second = 0;
    std::uint64_t third = 0;
    for (std::size_t at = 0; at < part; at += 8) {
      crc = __builtin_ia32_crc32di(crc, word_at(&words[at]));
      second = __builtin_ia32_crc32di(second, word_at(&words[at + part]));
      third = __builtin_ia32_crc32di(third, word_at(&words[at + 2 * part]));
    }
    crc = times(times(crc, shift) ^ second, shift) ^ third;
  }
  for (std::size_t at = 0; at < words.size(); at += 8) {
    crc = __builtin_ia32_crc32di(crc, word_at(&words[at]));
  }
  return static_cast<std::uint32_t>(crc);
}
#endif

std::uint32_t add_words(std::uint32_t crc, std::string_view words) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) return by_instruction(crc, words);
#endif
  for (std::size_t at = 0; at < words.size(); at += 8) crc = add_word(crc, word_at(&words[at]));
  return crc;
}

}  // namespace

std::uint32_t crc32c(std::string_view bytes, std::uint32_t before) {
  const std::size_t whole = bytes.size() / 8 * 8;
  std::uint32_t crc = add_words(~before, bytes.substr(0, whole));
  for (const char byte : bytes.substr(whole)) {
    crc = (crc >> 8) ^ tables[0][(crc ^ static_cast<unsigned char>(byte)) & 0xFF];
  }
  return ~crc;
}

std::uint32_t joined_crc32c(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes) {
  return times(first, shift_for(second_bytes)) ^ second;
}

}  // namespace reel::detail
