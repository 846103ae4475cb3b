// A record as it lies in a file: its length, a checksum of that, its bytes, and their checksum.
#pragma once

#include <optional>

#include "io/bytes.hpp"
#include "io/crc32c.hpp"

namespace reel::detail {

inline constexpr std::size_t record_head_bytes = 12;

// The length of the record that `bytes` starts with; nothing if it does not start with one.
inline std::optional<std::uint64_t> record_length_in(std::string_view bytes) {
  if (bytes.size() < record_head_bytes) return std::nullopt;
  Cursor cursor(bytes);
  const auto length = cursor.fixed<std::uint64_t>();
  if (!checksums_agree(cursor.fixed<std::uint32_t>(),
                       masked_crc32c(bytes.substr(0, sizeof length)))) {
    return std::nullopt;
  }
  return length;
}

// This heeds the checksum in a fuzzer's build too, where every file would else be of records.
inline bool starts_as_record(std::string_view bytes) {
  return bytes.size() >= record_head_bytes &&
         Cursor(bytes.substr(8)).fixed<std::uint32_t>() == masked_crc32c(bytes.substr(0, 8));
}

inline std::string framed(std::string_view record) {
  std::string frame;
  put_fixed<std::uint64_t>(frame, record.size());
  put_fixed(frame, masked_crc32c(frame));
  frame += record;
  put_fixed(frame, masked_crc32c(record));
  return frame;
}

}  // namespace reel::detail
