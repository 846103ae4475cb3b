// The IDX format: two zero bytes, a type code, the rank, then the extents and the elements, all
// big-endian.
#include <reel/idx.hpp>

#include <zlib.h>

#include <algorithm>
#include <array>

#include "core/body.hpp"
#include "io/file.hpp"

namespace reel {
namespace {

using namespace detail;

// zlib reads a file that is not gzipped as it is.
class Stream {
 public:
  explicit Stream(const std::filesystem::path& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe")) {
    if (file_ == nullptr) fail_with_errno("open", path);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { gzclose(file_); }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail<DataLoss>("{} is not a whole IDX file: {}", path_.string(), reason);
  }

  void read(void* destination, std::size_t bytes) {
    if (read_some(destination, bytes) != bytes) refuse("it is cut short");
  }

  // Reading to the end also makes zlib check the checksum.
  void expect_end() {
    char extra = 0;
    if (read_some(&extra, 1) != 0) refuse("it has more data than its header says");
  }

 private:
  std::size_t read_some(void* destination, std::size_t bytes) {
    const std::size_t count = gzfread(destination, 1, bytes, file_);
    int status = Z_OK;
    gzerror(file_, &status);
    if (status == Z_ERRNO) fail_with_errno("read", path_);
    if (status != Z_OK) {
      refuse(status == Z_BUF_ERROR ? "it is cut short" : "its compressed data is damaged");
    }
    return count;
  }

  std::filesystem::path path_;
  gzFile file_;
};

Spec read_header(Stream& stream) {
  constexpr std::array<std::pair<int, DType>, 6> types = {{{0x08, uint8},
                                                           {0x09, int8},
                                                           {0x0B, int16},
                                                           {0x0C, int32},
                                                           {0x0D, float32},
                                                           {0x0E, float64}}};
  std::array<unsigned char, 4> word{};
  stream.read(word.data(), word.size());
  const auto* type = std::ranges::find(types, word[2], &std::pair<int, DType>::first);
  if (word[0] != 0 || word[1] != 0 || type == types.end()) {
    stream.refuse("it does not start as one");
  }
  Spec spec{type->second, {}};
  for (int rank = word[3]; rank > 0; --rank) {
    stream.read(word.data(), word.size());
    spec.shape.push_back(std::int64_t{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
  }
  return spec;
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
  const std::filesystem::path zipped = path.string() + ".gz";
  const std::filesystem::path& found = !path_exists(path) && path_exists(zipped) ? zipped : path;
  Stream stream(found);
  const Spec spec = read_header(stream);

  // A damaged header must not ask for all memory. Deflate packs at most 1032 bytes into one.
  const std::size_t item = item_size(spec.dtype);
  auto promised = static_cast<double>(item);
  for (const std::int64_t extent : spec.shape) {
    promised *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  }
  if (promised > 1032.0 * static_cast<double>(File::open(found).size())) {
    stream.refuse(fmt::format("it is too short for its shape, {}", spec.shape));
  }

  Tensor result = allocate(spec);
  const std::span bytes(body(result).as<char>(), body(result).bytes());
  stream.read(bytes.data(), bytes.size());
  stream.expect_end();
  for (std::size_t at = 0; item > 1 && at < bytes.size(); at += item) {
    std::ranges::reverse(bytes.subspan(at, item));
  }
  return result;
}

}  // namespace reel
