#include "io/gzip.hpp"

#include "core/fail.hpp"
#include "io/file.hpp"

namespace reel::detail {

GzipReader::GzipReader(const std::filesystem::path& path)
    : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) fail_with_errno("open", path);
}

std::size_t GzipReader::read(void* destination, std::size_t bytes) {
  const std::size_t count = gzfread(destination, 1, bytes, file_.get());
  int status = Z_OK;
  gzerror(file_.get(), &status);
  // zlib reads ahead, so it may know of a cut that lies past these bytes.
  if (status == Z_OK || (status == Z_BUF_ERROR && count == bytes)) return count;
  if (status == Z_ERRNO) fail_with_errno("read", path_);
  if (status == Z_MEM_ERROR)
    fail<ResourceExhausted>("out of memory for expanding {}", path_.string());
  fail<DataLoss>("its compressed data is damaged or cut short");
}

}  // namespace reel::detail
