#pragma once

#include <zlib.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "io/file.hpp"

namespace reel::detail {

// Reads a gzip or zlib stream in order, and any other file as it is. zlib's gzread does much of
// that, but it can take a file that was cut short for a whole one.
class GzipReader {
 public:
  // `is_plain` can tell from its first bytes that a file only looks compressed.
  explicit GzipReader(const std::filesystem::path& path,
                      bool (*is_plain)(std::string_view) = nullptr);
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;
  ~GzipReader() { inflateEnd(&stream_); }

  // Fewer than `bytes` only at the end, where the checksum is checked. Throws DataLoss with the
  // reason, once all that lies before the damage has been read.
  std::size_t read(void* destination, std::size_t bytes);
  bool is_compressed() const { return compressed_; }

 private:
  // The file's next bytes, in `input_`.
  std::string_view load();
  // The next expanded bytes, in `output_`.
  std::string_view expand();

  File file_;
  std::string input_;
  std::string output_;
  std::string_view unexpanded_;
  std::string_view unread_;
  z_stream stream_{};
  bool compressed_ = false;
  char first_byte_ = 0;
};

}  // namespace reel::detail
