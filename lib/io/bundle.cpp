#include "io/bundle.hpp"

#include <algorithm>
#include <array>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "io/crc32c.hpp"
#include "io/reel_checkpoint.pb.h"
#include "io/table.hpp"

namespace reel::detail {
namespace {

constexpr int format_version = 1;

// TensorFlow's number for each DType.
constexpr std::array<int, dtype_count> type_codes = {10, 6, 5, 3, 9, 4, 17, 22, 23, 19, 14, 1, 2};

std::string_view bytes_of(const Tensor& dense) {
  return {body(dense).as<char>(), body(dense).bytes()};
}

}  // namespace

std::filesystem::path index_path(const std::filesystem::path& prefix) {
  return prefix.string() + ".index";
}

std::filesystem::path data_path(const std::filesystem::path& prefix, int shard, int shards) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix.string(), shard, shards);
}

void write_bundle(const std::filesystem::path& prefix,
                  const std::map<std::string, Tensor>& tensors) {
  schema::BundleHeader header;
  header.set_num_shards(1);
  header.mutable_version()->set_producer(format_version);
  Table table{{"", header.SerializeAsString()}};

  File data = File::create(data_path(prefix));
  std::int64_t offset = 0;
  for (const auto& [key, tensor] : tensors) {
    const Tensor dense = body(tensor).contiguous ? alias(tensor) : dense_copy(tensor);
    const std::string_view bytes = bytes_of(dense);
    data.append(bytes);
    schema::BundleEntry entry;
    entry.set_dtype(type_codes[static_cast<std::size_t>(dense.dtype())]);
    schema::TensorShape* shape = entry.mutable_shape();
    for (const std::int64_t extent : dense.shape()) shape->add_dim()->set_size(extent);
    entry.set_offset(offset);
    entry.set_size(std::ssize(bytes));
    entry.set_crc32c(masked_crc32c(bytes));
    table.emplace(key, entry.SerializeAsString());
    offset += std::ssize(bytes);
  }
  data.finish();

  File index = File::create(index_path(prefix));
  index.append(encode_table(table));
  index.finish();
}

Bundle::Bundle(std::filesystem::path prefix) : prefix_(std::move(prefix)) {
  const std::string file = File::open(index_path(prefix_)).read_all();
  try {
    read_index(file);
  } catch (Error& error) {
    error.surround(fmt::format("cannot read {}: ", index_path(prefix_).string()));
    throw;
  }
  if (shards_ == 1 && path_exists(data_path(prefix_))) {
    only_shard_.emplace(File::open(data_path(prefix_)));
  }
}

void Bundle::read_index(std::string_view file) {
  Table table = decode_table(file);
  const auto first = table.extract("");
  schema::BundleHeader header;
  if (!first || !header.ParseFromString(first.mapped())) fail<DataLoss>("it has no header");
  if (header.endianness() != 0) fail<Unimplemented>("it is big-endian");
  if (header.version().min_consumer() > format_version) {
    fail<Unimplemented>("it needs a reader of format {}", header.version().min_consumer());
  }
  shards_ = header.num_shards();
  for (const auto& [key, value] : table) {
    schema::BundleEntry stored;
    if (!stored.ParseFromString(value)) fail<DataLoss>("the entry of \"{}\" is damaged", key);
    Shape shape;
    for (const auto& dimension : stored.shape().dim()) shape.push_back(dimension.size());
    entries_.emplace(key, Entry{stored.dtype(), shape, stored.shard_id(), stored.offset(),
                                stored.size(), stored.crc32c(), stored.slices_size() != 0});
  }
}

std::vector<std::string> Bundle::keys() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& [key, stored] : entries_) all.push_back(key);
  return all;
}

const Bundle::Entry& Bundle::entry(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) {
    fail<NotFound>("checkpoint {} has no key \"{}\"", prefix_.string(), key);
  }
  return found->second;
}

Spec Bundle::spec(std::string_view key) const {
  const Entry& stored = entry(key);
  const auto* code = std::ranges::find(type_codes, stored.type_code);
  if (code == type_codes.end()) {
    fail<Unimplemented>("\"{}\" in {} has TensorFlow's type number {}, which reel cannot hold", key,
                        prefix_.string(), stored.type_code);
  }
  return {static_cast<DType>(code - type_codes.begin()), stored.shape};
}

Tensor Bundle::read(std::string_view key) const {
  const Entry& stored = entry(key);
  const Spec described = spec(key);
  if (stored.sliced) {
    fail<Unimplemented>("\"{}\" in {} is stored in partitions", key, prefix_.string());
  }
  auto bytes = static_cast<std::int64_t>(item_size(described.dtype));
  bool sound = stored.offset >= 0 && stored.shard >= 0 && stored.shard < shards_;
  for (const std::int64_t extent : stored.shape) {
    sound = sound && extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes);
  }
  if (!sound || bytes != stored.bytes) {
    fail<DataLoss>("the entry of \"{}\" in {} is damaged", key, index_path(prefix_).string());
  }

  std::optional<File> opened;
  const File& data = only_shard_
                         ? *only_shard_
                         : opened.emplace(File::open(data_path(prefix_, stored.shard, shards_)));
  if (static_cast<std::uint64_t>(stored.offset) + static_cast<std::uint64_t>(bytes) > data.size()) {
    fail<DataLoss>("{} is cut short: \"{}\" lies past its end", data.path().string(), key);
  }
  Tensor tensor = allocate(described);
  data.read(stored.offset, body(tensor).data, bytes);
  if (masked_crc32c(bytes_of(tensor)) != stored.checksum) {
    fail<DataLoss>("\"{}\" in {} does not match its checksum", key, data.path().string());
  }
  if (described.dtype == boolean) {
    for (auto& flag : std::span(body(tensor).as<std::uint8_t>(), bytes)) flag = flag != 0 ? 1 : 0;
  }
  return tensor;
}

}  // namespace reel::detail
