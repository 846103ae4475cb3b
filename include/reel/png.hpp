#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of `save_png`.
struct PngOptions {
  std::optional<std::int64_t> columns{};  ///< Of a grid; by default it is about square.
  std::int64_t zoom = 1;                  ///< Each element becomes this many pixels each way.
};

/// Writes [height, width] or [height, width, 1, 3 or 4 channels] as a picture, and [count, height,
/// width, channels] as a grid. uint8 is written as it is. Other types are scaled to fill the range,
/// with 0 as black, or as grey if any is negative; pixels that are not finite are red, or white.
/// It has at most 2^28 pixels.
void save_png(const std::filesystem::path& path, const Tensor& images,
              const PngOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
