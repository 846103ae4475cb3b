#include "io/bundle.hpp"

#include <mutex>

#include "base/fork.hpp"
#include "core/allocator.hpp"
#include "core/strings.hpp"
#include "cpu/parallel.hpp"
#include "io/boxes.hpp"
#include "io/bytes.hpp"
#include "io/crc32c.hpp"
#include "io/table.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

constexpr int bundle_version = 1;
constexpr int most_open_shards = 64;

// Small enough to be summed while it is still in the cache.
constexpr std::uint64_t chunk_bytes = 384 << 10;

// Strings are stored as their lengths, a checksum of those, and their bytes. The checksums take the
// lengths as fixed-width numbers.
class StringChecksum {
 public:
  void add_length(std::uint64_t length) {
    std::string fixed;
    length > UINT32_MAX ? put_fixed(fixed, length)
                        : put_fixed(fixed, static_cast<std::uint32_t>(length));
    add(fixed);
  }
  void add(std::string_view bytes) { crc_ = crc32c(bytes, crc_); }
  std::uint32_t value() const { return masked(crc_); }

 private:
  std::uint32_t crc_ = 0;
};

class ShardWriter {
 public:
  explicit ShardWriter(const std::filesystem::path& path) : file_(File::create(path)) {}

  schema::BundleEntry add(const Tensor& x) {
    schema::BundleEntry entry;
    entry.set_dtype(type_code(x.dtype()));
    store_shape(x.shape(), *entry.mutable_shape());
    entry.set_offset(size_);
    entry.set_crc32c(x.dtype() == DType::string ? add_strings(strings_of(x))
                                                : add_numbers(in_order(x)));
    entry.set_size(size_ - entry.offset());
    return entry;
  }

  void finish() { file_.finish(); }

 private:
  std::uint32_t add_numbers(const Tensor& dense) {
    std::uint32_t crc = 0;
    const std::string_view bytes = bytes_of(dense);
    if (bytes.size() > chunk_bytes) file_.reserve(size_, bytes.size());
    for (std::size_t at = 0; at < bytes.size(); at += chunk_bytes) {
      crc = crc32c(bytes.substr(at, chunk_bytes), crc);
      append(bytes.substr(at, chunk_bytes));
    }
    return masked(crc);
  }

  std::uint32_t add_strings(const std::vector<std::string>& strings) {
    StringChecksum checksum;
    std::string stored;
    for (const std::string& each : strings) {
      put_varint(stored, each.size());
      checksum.add_length(each.size());
    }
    const std::size_t lengths = stored.size();
    put_fixed(stored, checksum.value());
    for (const std::string& each : strings) stored += each;
    checksum.add(std::string_view(stored).substr(lengths));
    append(stored);
    return checksum.value();
  }

  void append(std::string_view bytes) {
    constexpr std::int64_t between_syncs = 16 << 20;
    file_.append(bytes);
    const std::int64_t before = std::exchange(size_, size_ + std::ssize(bytes));
    if (before / between_syncs != size_ / between_syncs) file_.start_syncing();
  }

  File file_;
  std::int64_t size_ = 0;
};

std::uint32_t read_and_sum(const File& file, std::int64_t offset, std::uint64_t size,
                           char* destination) {
  constexpr std::int64_t least_chunks = 8;
  const auto bytes_in = [&](std::size_t chunk) {
    return std::min(chunk_bytes, size - chunk * chunk_bytes);
  };
  std::vector<std::uint32_t> sums(host::ceil_div(size, chunk_bytes));
  host::parallel_for(std::ssize(sums), least_chunks, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<char> spare(destination == nullptr ? chunk_bytes : 1);
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      char* place = destination == nullptr ? spare.data() : destination + chunk * chunk_bytes;
      file.read(offset + chunk * chunk_bytes, place, bytes_in(chunk));
      sums[chunk] = crc32c({place, bytes_in(chunk)});
    }
  });
  std::uint32_t crc = 0;
  for (std::size_t chunk = 0; chunk < sums.size(); ++chunk) {
    crc = joined_crc32c(crc, sums[chunk], bytes_in(chunk));
  }
  return crc;
}

class Bundle final : public TensorSource {
 public:
  explicit Bundle(const std::filesystem::path& prefix) : TensorSource(prefix) {
    reading(index_path(prefix), [&] { read_index(); });
    // Opened with the index, so that a later save over the prefix does not reach this reader.
    for (int i = 0; i < std::min(shard_count_, most_open_shards); ++i) {
      if (path_exists(data_path(prefix, i, shard_count_))) shard(i);
    }
  }

  Tensor read(const std::string& key, const Spec& spec) const override {
    const schema::BundleEntry& entry = entries_.at(key);
    if (entry.slices().empty()) return read_entry(key, entry, spec);
    const std::vector<schema::TensorBox> boxes(entry.slices().begin(), entry.slices().end());
    std::vector<const schema::BundleEntry*> parts;
    std::uint64_t bytes = 0;
    for (const schema::TensorBox& box : boxes) {
      const auto found = entries_.find(key_of_box(key, box));
      if (found == entries_.end()) fail_entry(key);
      in_shard(key, found->second, [&](const File&) { bytes += found->second.size(); });
      parts.push_back(&found->second);
    }
    if (static_cast<std::uint64_t>(spec.shape.size()) > bytes) fail_entry(key);
    return joined_boxes(spec, boxes, [&](std::size_t i, const Spec& part) {
      return read_entry(key, *parts[i], part);
    });
  }

  bool verify(const std::string& key) const override {
    const schema::BundleEntry& entry = entries_.at(key);
    if (contents_.at(key).float8 != nullptr) return false;
    const Spec spec{required_dtype(entry.dtype()), shape_in(entry.shape())};
    if (!entry.slices().empty() || spec.dtype == DType::string) return false;
    require_size(key, entry, spec);
    read_numbers(key, entry, nullptr);
    return true;
  }

  void fill(const std::string& key, const Array& into) const override {
    fill_from(key, entries_.at(key), into);
  }

 private:
  void read_index() {
    Table table = TableReader(File::open(index_path(path()))).all();
    const auto first = table.extract("");
    schema::BundleHeader header;
    if (!first || !header.ParseFromString(first.mapped())) fail<DataLoss>("it has no header");
    if (header.endianness() != 0) fail<Unimplemented>("it is big-endian");
    if (header.version().min_consumer() > bundle_version) {
      fail<Unimplemented>("it needs a reader of format {}", header.version().min_consumer());
    }
    shard_count_ = header.num_shards();
    for (const auto& [key, value] : table) {
      schema::BundleEntry& entry = entries_[key];
      if (!entry.ParseFromString(value)) fail_entry(key);
      if (key[0] == '\0') continue;
      const Float8* float8 = float8_with_code(entry.dtype());
      contents_.emplace(key, Listed{float8 != nullptr ? type_code(float32) : entry.dtype(),
                                    shape_in(entry.shape()), float8, float8 != nullptr});
    }
  }

  [[noreturn]] void fail_entry(const std::string& key) const {
    fail<DataLoss>("the entry of \"{}\" in {} is damaged", key, index_path(path()).string());
  }

  void require_size(const std::string& key, const schema::BundleEntry& entry,
                    const Spec& spec) const {
    if (stored_bytes(spec) != static_cast<std::uint64_t>(entry.size())) fail_entry(key);
  }

  // Only a few stay open, since there may be more shards than a process can hold.
  std::shared_ptr<const File> shard(int number) const {
    const auto lock = mutex_.lock_caches(shards_);
    if (const auto found = shards_.find(number); found != shards_.end()) return found->second;
    if (std::ssize(shards_) == most_open_shards) shards_.clear();
    const auto opened = std::make_shared<File>(File::open(data_path(path(), number, shard_count_)));
    return shards_[number] = opened;
  }

  // Calls `use` with the file that holds all of the entry.
  void in_shard(const std::string& key, const schema::BundleEntry& entry,
                FunctionRef<void(const File&)> use) const {
    if (entry.offset() < 0 || entry.size() < 0 || entry.shard_id() < 0 ||
        entry.shard_id() >= shard_count_) {
      fail_entry(key);
    }
    const std::shared_ptr<const File> data = shard(entry.shard_id());
    if (entry.size() == 0 && entry.offset() == 0) return use(*data);
    reading(data->path(), [&] {
      if (static_cast<std::uint64_t>(entry.offset()) + entry.size() > data->size()) {
        fail<DataLoss>("{} is cut short: \"{}\" lies past its end", data->path().string(), key);
      }
      use(*data);
    });
  }

  static void require_checksum(const std::string& key, const schema::BundleEntry& entry,
                               std::uint32_t found) {
    if (!checksums_agree(entry.crc32c(), found)) {
      fail<DataLoss>("\"{}\" does not match its checksum", key);
    }
  }

  // With no `destination`, they are only checked.
  void read_numbers(const std::string& key, const schema::BundleEntry& entry,
                    char* destination) const {
    in_shard(key, entry, [&](const File& data) {
      require_checksum(key, entry,
                       masked(read_and_sum(data, entry.offset(), entry.size(), destination)));
    });
  }

  void fill_from(const std::string& key, const schema::BundleEntry& entry,
                 const Array& into) const {
    read_numbers(key, entry, into.as<char>());
    settle_bools(into);
  }

  Tensor read_entry(const std::string& key, const schema::BundleEntry& entry,
                    const Spec& spec) const {
    Tensor result;
    if (spec.dtype == DType::string) {
      in_shard(key, entry, [&](const File& data) {
        result = string_tensor(
            parse_strings(key, entry, data.read(entry.offset(), entry.size()), spec.shape.size()),
            spec.shape);
      });
      return result;
    }
    require_size(key, entry, spec);
    in_shard(key, entry, [&](const File&) { result = allocate(spec); });
    fill_from(key, entry, body(result));
    return result;
  }

  static std::vector<std::string> parse_strings(const std::string& key,
                                                const schema::BundleEntry& entry,
                                                const std::string& stored, std::int64_t count) {
    StringChecksum checksum;
    Cursor cursor(stored);
    std::vector<std::uint64_t> lengths;
    while (std::ssize(lengths) < count) checksum.add_length(lengths.emplace_back(cursor.varint()));
    checksum.add(cursor.rest());
    require_checksum(key, entry, checksum.value());
    cursor.fixed<std::uint32_t>();
    std::vector<std::string> strings(lengths.size());
    for (std::size_t i = 0; i < strings.size(); ++i) strings[i] = cursor.take(lengths[i]);
    return strings;
  }

  int shard_count_ = 0;
  std::map<std::string, schema::BundleEntry, std::less<>> entries_;
  mutable Mutex mutex_;
  mutable std::map<int, std::shared_ptr<const File>> shards_;
};

}  // namespace

std::filesystem::path index_path(const std::filesystem::path& prefix) {
  return prefix.string() + ".index";
}

std::filesystem::path data_path(const std::filesystem::path& prefix, int shard, int shards) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix.string(), shard, shards);
}

std::filesystem::path meta_path(const std::filesystem::path& prefix) {
  return prefix.string() + ".meta";
}

void write_bundle(const std::filesystem::path& prefix, const NamedTensors& tensors) {
  schema::BundleHeader header;
  header.set_num_shards(1);
  header.mutable_version()->set_producer(bundle_version);
  Table table{{"", header.SerializeAsString()}};

  ShardWriter data(data_path(prefix));
  for (const auto& [key, tensor] : tensors) {
    table.emplace(key, data.add(tensor).SerializeAsString());
  }
  data.finish();

  File index = File::create(index_path(prefix));
  index.append(encode_table(table));
  index.finish();
}

std::shared_ptr<const TensorSource> open_bundle(const std::filesystem::path& prefix) {
  return std::make_shared<Bundle>(prefix);
}

}  // namespace reel::detail
