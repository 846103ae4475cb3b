// Little-endian numbers and varints in strings of bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/fail.hpp"

namespace reel::detail {

template <class T>
void put_fixed(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void put_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// Turns numbers of `width` bytes from one byte order to the other.
inline void swap_bytes(std::span<char> bytes, std::size_t width) {
  for (std::size_t at = 0; width > 1 && at < bytes.size(); at += width) {
    std::ranges::reverse(bytes.subspan(at, width));
  }
}

// Reads from the front, and throws DataLoss past the end.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) fail<DataLoss>("a length points past the end");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_last(std::uint64_t count) {
    const std::string_view all = rest_;
    take(count);
    rest_ = all.substr(0, all.size() - count);
    return all.substr(rest_.size());
  }

  template <class T>
  T fixed() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    fail<DataLoss>("a number does not end");
  }

 private:
  std::string_view rest_;
};

}  // namespace reel::detail
