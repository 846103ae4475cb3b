#include "io/table.hpp"

#include <snappy.h>

#include <utility>

#include "io/bytes.hpp"
#include "io/crc32c.hpp"
#include "io/limits.hpp"

namespace reel::detail {
namespace {

constexpr std::uint64_t table_magic = 0xDB4775248B80FB57;
constexpr std::size_t footer_size = 48;
constexpr std::size_t block_size = 256 << 10;
constexpr std::size_t trailer_size = 5;  // the compression and the checksum
constexpr char uncompressed = 0;
constexpr char by_snappy = 1;

// Each key is written whole, so each entry is a point from which a reader can restart.
class BlockWriter {
 public:
  std::size_t size() const { return entries_.size(); }

  void add(std::string_view key, std::string_view value) {
    put_fixed(restarts_, static_cast<std::uint32_t>(entries_.size()));
    for (const std::size_t length : {std::size_t{0}, key.size(), value.size()}) {
      put_varint(entries_, length);
    }
    entries_.append(key).append(value);
  }

  // Moves the block to the end of `file`, and returns its encoded place.
  std::string finish(std::string& file) {
    if (restarts_.empty()) put_fixed<std::uint32_t>(restarts_, 0);
    std::string block = std::exchange(entries_, {}) + restarts_;
    put_fixed(block, static_cast<std::uint32_t>(std::exchange(restarts_, {}).size() / 4));
    std::string place;
    put_varint(place, file.size());
    put_varint(place, block.size());
    block += uncompressed;
    file += block;
    put_fixed(file, masked_crc32c(block));
    return place;
  }

 private:
  std::string entries_;
  std::string restarts_;
};

std::string expanded(std::string_view block, char compression) {
  if (compression == uncompressed) return std::string(block);
  std::string whole;
  // The first test allocates nothing, whatever length the block claims.
  if (compression != by_snappy || !snappy::IsValidCompressedBuffer(block.data(), block.size()) ||
      !snappy::Uncompress(block.data(), block.size(), &whole)) {
    fail<DataLoss>("a block cannot be expanded");
  }
  return whole;
}

}  // namespace

std::string encode_table(const Table& table) {
  std::string file;
  BlockWriter block;
  BlockWriter index;
  std::size_t left = table.size();
  for (const auto& [key, value] : table) {
    block.add(key, value);
    if (--left == 0 || block.size() >= block_size) index.add(key, block.finish(file));
  }
  std::string footer = BlockWriter().finish(file);  // the list of filters, which is empty
  footer += index.finish(file);
  footer.resize(footer_size - sizeof table_magic);
  put_fixed(footer, table_magic);
  return file + footer;
}

bool is_table(const File& file) {
  const std::uint64_t size = file.size();
  return size >= footer_size &&
         Cursor(file.read(size - sizeof table_magic, sizeof table_magic)).fixed<std::uint64_t>() ==
             table_magic;
}

TableReader::TableReader(File file) : file_(std::move(file)) {
  if (!is_table(file_)) fail<DataLoss>("it is cut short, or is not a checkpoint's file");
  const std::string footer = file_.read(file_.size() - footer_size, footer_size);
  Cursor places(footer);
  places.varint();
  places.varint();
  read_block(places.rest(), blocks_);
}

Table TableReader::all() const {
  Table table;
  std::uint64_t key_bytes = 0;
  for (const auto& [last_key, place] : blocks_) key_bytes = read_block(place, table, key_bytes);
  return table;
}

std::string TableReader::at(std::string_view key) const {
  Table table;
  if (const auto block = blocks_.lower_bound(key); block != blocks_.end()) {
    read_block(block->second, table);
  }
  const auto found = table.find(key);
  if (found == table.end()) fail<DataLoss>("an entry is missing");
  return std::move(found->second);
}

std::uint64_t TableReader::read_block(std::string_view place, Table& table,
                                      std::uint64_t key_bytes) const {
  Cursor numbers(place);
  const std::uint64_t offset = numbers.varint();
  const std::uint64_t size = std::min(numbers.varint(), file_.size());
  const std::string stored = file_.read(offset, size + trailer_size);
  Cursor trailer(std::string_view(stored).substr(size));
  const char compression = trailer.fixed<char>();
  if (!checksums_agree(trailer.fixed<std::uint32_t>(), masked_crc32c({stored.data(), size + 1}))) {
    fail<DataLoss>("a block does not match its checksum");
  }

  const std::string contents = expanded({stored.data(), size}, compression);
  Cursor block(contents);
  block.take_last(4 * std::uint64_t{Cursor(block.take_last(4)).fixed<std::uint32_t>()});
  std::string key;
  while (!block.rest().empty()) {
    const std::uint64_t shared = block.varint();
    const std::uint64_t unshared = block.varint();
    const std::uint64_t value_size = block.varint();
    if (shared > key.size()) fail<DataLoss>("a key shares more than the one before it has");
    if (shared + unshared > most_key_bytes) {
      fail<DataLoss>("a key is longer than the limit of {} bytes", most_key_bytes);
    }
    key.resize(shared);
    key += block.take(unshared);
    // A few bytes can share all of a long key.
    key_bytes += key.size();
    if (key_bytes > most_header_bytes) {
      fail<DataLoss>("its keys are longer in all than the limit of {} bytes", most_header_bytes);
    }
    if (!table.emplace(key, block.take(value_size)).second) fail<DataLoss>("a key is repeated");
  }
  return key_bytes;
}

}  // namespace reel::detail
