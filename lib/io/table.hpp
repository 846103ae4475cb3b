// The sorted table of a checkpoint's index, in LevelDB's format: checksummed blocks of keys and
// values, a block that lists them, and a footer that points to it.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace reel::detail {

using Table = std::map<std::string, std::string, std::less<>>;

std::string encode_table(const Table& table);

// Throws DataLoss with the reason.
Table decode_table(std::string_view file);

}  // namespace reel::detail
