#include "io/encoding.hpp"

#include <string_view>

namespace reel::detail {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto byte = [&](bool second) {
      return static_cast<unsigned char>(bytes[at + (second ? 1 : 0)]);
    };
    return byte(!big_endian) << 8 | byte(big_endian);
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t point = unit(at);
    if (point >> 10 == 0xD800 >> 10 && at + 3 < bytes.size()) {
      at += 2;
      point = 0x10000 + ((point & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, point);
  }
  return text;
}

}  // namespace

void append_utf8(std::string& text, char32_t point) {
  const int extra = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  constexpr char32_t leads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(leads[extra] | point >> (6 * extra));
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> (6 * i) & 0x3F));
}

std::string as_utf8(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (big_endian || bytes.starts_with("\xFF\xFE")) {
    return from_utf16(std::string_view(bytes).substr(2), big_endian);
  }
  return bytes;
}

}  // namespace reel::detail
