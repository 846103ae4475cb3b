#include "io/gzip.hpp"

#include "base/fail.hpp"

namespace reel::detail {
namespace {

constexpr std::size_t buffer_bytes = 64 << 10;
constexpr std::string_view gzip_magic = "\x1F\x8B";
constexpr int either_framing = 32;

// Deflate with a window that exists, no dictionary, and the header's own check (RFC 1950).
bool starts_as_zlib(std::string_view start) {
  if (start.size() < 2) return false;
  const int header =
      static_cast<unsigned char>(start[0]) << 8 | static_cast<unsigned char>(start[1]);
  return (header & 0x8F20) == 0x0800 && header % 31 == 0;
}

[[noreturn]] void fail_for_memory(const File& file) {
  fail<ResourceExhausted>("out of memory for expanding {}", file.path().string());
}

}  // namespace

GzipReader::GzipReader(const std::filesystem::path& path, bool (*is_plain)(std::string_view))
    : file_(File::open(path)), input_(buffer_bytes, '\0') {
  const std::string_view start = load();
  compressed_ = (start.starts_with(gzip_magic) || starts_as_zlib(start)) &&
                (is_plain == nullptr || !is_plain(start));
  if (!compressed_) {
    unread_ = start;
    return;
  }
  unexpanded_ = start;
  first_byte_ = start[0];
  output_.resize(buffer_bytes);
  if (inflateInit2(&stream_, MAX_WBITS + either_framing) != Z_OK) fail_for_memory(file_);
}

std::size_t GzipReader::read(void* destination, std::size_t bytes) {
  std::size_t count = 0;
  while (count < bytes) {
    if (unread_.empty()) unread_ = compressed_ ? expand() : load();
    if (unread_.empty()) break;
    const std::size_t copied = unread_.copy(static_cast<char*>(destination) + count, bytes - count);
    unread_.remove_prefix(copied);
    count += copied;
  }
  return count;
}

std::string_view GzipReader::load() {
  return {input_.data(), file_.read_next(input_.data(), input_.size())};
}

std::string_view GzipReader::expand() {
  while (true) {
    if (unexpanded_.empty()) unexpanded_ = load();
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(unexpanded_.data()));
    stream_.avail_in = static_cast<uInt>(unexpanded_.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
    stream_.avail_out = buffer_bytes;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    unexpanded_.remove_prefix(unexpanded_.size() - stream_.avail_in);

    // An end or an error can wait, since the next call meets it again.
    const std::size_t made = buffer_bytes - stream_.avail_out;
    if (made > 0) return {output_.data(), made};

    if (status == Z_STREAM_END) {
      // Another compressed part may follow. Anything else is padding.
      if (unexpanded_.empty()) unexpanded_ = load();
      if (!unexpanded_.starts_with(first_byte_)) return {};
      inflateReset(&stream_);
    } else if (status == Z_MEM_ERROR) {
      fail_for_memory(file_);
    } else if (status != Z_OK) {
      fail<DataLoss>("its compressed data is damaged or cut short");
    }
  }
}

}  // namespace reel::detail
