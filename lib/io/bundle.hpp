// The files of one V2 checkpoint: an index of where each tensor lies, and shards of raw elements.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/body.hpp"
#include "io/file.hpp"

namespace reel::detail {

std::filesystem::path index_path(const std::filesystem::path& prefix);
std::filesystem::path data_path(const std::filesystem::path& prefix, int shard = 0, int shards = 1);

// Writes and syncs both files, in place.
void write_bundle(const std::filesystem::path& prefix,
                  const std::map<std::string, Tensor>& tensors);

class Bundle {
 public:
  explicit Bundle(std::filesystem::path prefix);

  const std::filesystem::path& prefix() const { return prefix_; }
  std::vector<std::string> keys() const;
  bool contains(std::string_view key) const { return entries_.contains(key); }
  Spec spec(std::string_view key) const;
  Tensor read(std::string_view key) const;

 private:
  struct Entry {
    int type_code;
    Shape shape;
    int shard;
    std::int64_t offset;
    std::int64_t bytes;
    std::uint32_t checksum;
    bool sliced;
  };

  void read_index(std::string_view file);
  const Entry& entry(std::string_view key) const;

  std::filesystem::path prefix_;
  int shards_ = 0;
  // Opened with the index, so that a later save over the prefix does not reach this reader.
  std::optional<File> only_shard_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace reel::detail
