// A record as it lies in a file: its length, a checksum of that, its bytes, and their checksum.
#pragma once

#include "io/bytes.hpp"
#include "io/crc32c.hpp"

namespace reel::detail {

inline std::string framed(std::string_view record) {
  std::string frame;
  put_fixed<std::uint64_t>(frame, record.size());
  put_fixed(frame, masked_crc32c(frame));
  frame += record;
  put_fixed(frame, masked_crc32c(record));
  return frame;
}

}  // namespace reel::detail
