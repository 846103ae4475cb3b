#pragma once

#include <zlib.h>

#include <filesystem>
#include <memory>

namespace reel::detail {

// Reads a gzipped file in order, and any other file as it is.
class GzipReader {
 public:
  explicit GzipReader(const std::filesystem::path& path);

  // Fewer than `bytes` only at the end, where the checksum is checked. Throws DataLoss with the
  // reason.
  std::size_t read(void* destination, std::size_t bytes);
  bool is_compressed() const { return gzdirect(file_.get()) == 0; }

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace reel::detail
