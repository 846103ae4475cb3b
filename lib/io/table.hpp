// The sorted table of an index or a V1 checkpoint, in LevelDB's format: checksummed blocks of keys
// and values, a block that lists them, and a footer that points to it.
#pragma once

#include <map>
#include <string>

#include "io/file.hpp"

namespace reel::detail {

using Table = std::map<std::string, std::string, std::less<>>;

std::string encode_table(const Table& table);

// Whether it ends as a table does.
bool is_table(const File& file);

// Reads a block at a time. Throws DataLoss with the reason.
class TableReader {
 public:
  explicit TableReader(File file);

  const File& file() const { return file_; }
  Table all() const;
  std::string at(std::string_view key) const;

 private:
  // Gives the bytes of the keys in `table`, which were `key_bytes` before.
  std::uint64_t read_block(std::string_view place, Table& table, std::uint64_t key_bytes = 0) const;

  File file_;
  Table blocks_;  // the place of each, by a key that none of its own is above
};

}  // namespace reel::detail
