#include "io/table.hpp"

#include "core/fail.hpp"
#include "io/crc32c.hpp"

namespace reel::detail {
namespace {

constexpr std::uint64_t magic = 0xDB4775248B80FB57;
constexpr std::size_t footer_size = 48;
constexpr std::size_t block_size = 256 << 10;
constexpr char uncompressed = 0;

template <class T>
void put_fixed(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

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

class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) fail<DataLoss>("a length points past the end");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_last(std::uint64_t count) {
    const std::string_view all = rest_;
    take(count);
    rest_ = all.substr(0, all.size() - count);
    return all.substr(rest_.size());
  }

  template <class T>
  T fixed() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    fail<DataLoss>("a number does not end");
  }

 private:
  std::string_view rest_;
};

// Adds to `table` the entries of the block whose place comes next in `place`.
void read_block(std::string_view file, Cursor place, Table& table) {
  Cursor stored(file);
  stored.take(place.varint());
  const std::uint64_t size = place.varint();
  Cursor same_place = stored;
  const std::string_view contents = stored.take(size);
  const char compression = stored.fixed<char>();
  if (stored.fixed<std::uint32_t>() != masked_crc32c(same_place.take(size + 1))) {
    fail<DataLoss>("a block does not match its checksum");
  }
  if (compression != uncompressed) fail<Unimplemented>("it has compressed blocks");

  Cursor block(contents);
  block.take_last(4 * std::uint64_t{Cursor(block.take_last(4)).fixed<std::uint32_t>()});
  std::string key;
  while (!block.done()) {
    const std::uint64_t shared = block.varint();
    const std::uint64_t unshared = block.varint();
    const std::uint64_t value_size = block.varint();
    if (shared > key.size()) fail<DataLoss>("a key shares more than the one before it has");
    key.resize(shared);
    key += block.take(unshared);
    if (!table.emplace(key, block.take(value_size)).second) fail<DataLoss>("a key is repeated");
  }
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
  footer.resize(footer_size - sizeof magic);
  put_fixed(footer, magic);
  return file + footer;
}

Table decode_table(std::string_view file) {
  if (file.size() < footer_size ||
      Cursor(file.substr(file.size() - sizeof magic)).fixed<std::uint64_t>() != magic) {
    fail<DataLoss>("it is cut short, or is not an index");
  }
  Cursor footer(file.substr(file.size() - footer_size));
  footer.varint();
  footer.varint();
  Table index;
  read_block(file, footer, index);
  Table table;
  for (const auto& [last_key, place] : index) read_block(file, Cursor(place), table);
  return table;
}

}  // namespace reel::detail
