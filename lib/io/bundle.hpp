// The files of one V2 checkpoint: an index of where each tensor lies, and shards of raw elements.
#pragma once

#include "io/tensor_source.hpp"

namespace reel::detail {

std::filesystem::path index_path(const std::filesystem::path& prefix);
std::filesystem::path data_path(const std::filesystem::path& prefix, int shard = 0, int shards = 1);
std::filesystem::path meta_path(const std::filesystem::path& prefix);

// Writes and syncs both files, in place.
void write_bundle(const std::filesystem::path& prefix, const NamedTensors& tensors);

}  // namespace reel::detail
