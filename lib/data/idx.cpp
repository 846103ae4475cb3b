// The IDX format: two zero bytes, a type code, the rank, then the extents and the elements, all
// big-endian.
#include <reel/idx.hpp>

#include <algorithm>
#include <array>

#include "core/body.hpp"
#include "io/bytes.hpp"
#include "io/file.hpp"
#include "io/file_kind.hpp"
#include "io/gzip.hpp"
#include "io/tensor_value.hpp"

namespace reel {
namespace {

using namespace detail;

void read_exactly(GzipReader& file, void* destination, std::size_t bytes) {
  if (file.read(destination, bytes) != bytes) fail<DataLoss>("it is cut short");
}

Spec read_header(GzipReader& file) {
  constexpr std::array<std::pair<int, DType>, 6> types = {{{0x08, uint8},
                                                           {0x09, int8},
                                                           {0x0B, int16},
                                                           {0x0C, int32},
                                                           {0x0D, float32},
                                                           {0x0E, float64}}};
  std::array<unsigned char, 4> word{};
  read_exactly(file, word.data(), word.size());
  const auto* type = std::ranges::find(types, word[2], &std::pair<int, DType>::first);
  if (word[0] != 0 || word[1] != 0 || type == types.end()) {
    fail<DataLoss>("it does not start as one");
  }
  Spec spec{type->second, {}};
  for (int rank = word[3]; rank > 0; --rank) {
    read_exactly(file, word.data(), word.size());
    spec.shape.push_back(std::int64_t{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
  }
  return spec;
}

Tensor read_idx(const std::filesystem::path& path) {
  GzipReader file(path);
  const Spec spec = read_header(file);

  // A damaged header must not ask for all memory. Deflate packs at most 1032 bytes into one.
  if (stored_bytes(spec) / (file.is_compressed() ? 1032 : 1) > File::open(path).size()) {
    fail<DataLoss>("it is too short for its shape, {}", spec.shape);
  }

  Tensor result = allocate(spec);
  const std::span bytes(body(result).as<char>(), body(result).bytes());
  read_exactly(file, bytes.data(), bytes.size());
  if (char extra = 0; file.read(&extra, 1) != 0) {
    fail<DataLoss>("it has more data than its header says");
  }
  swap_bytes(bytes, item_size(spec.dtype));
  return result;
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
  const std::filesystem::path zipped = path.string() + ".gz";
  const std::filesystem::path& found = !path_exists(path) && path_exists(zipped) ? zipped : path;
  try {
    return read_idx(found);
  } catch (DataLoss& error) {
    try {
      refuse_other_kinds(found, Reads::idx);
    } catch (const DataLoss& failed_download) {
      error = failed_download;
    }
    error.surround(fmt::format("{} is not a whole IDX file: ", found.string()));
    throw;
  }
}

}  // namespace reel
