#pragma once

#include <filesystem>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Reads an array in the IDX format of MNIST and Fashion-MNIST, gzipped or not. If `path` does not
/// exist, `path` + ".gz" is tried. A missing file is NotFound, and a damaged one DataLoss.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace reel
#pragma GCC visibility pop
