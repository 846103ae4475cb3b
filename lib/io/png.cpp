#include "io/png.hpp"

#include <png.h>

#include <cmath>

#include <reel/png.hpp>

#include "io/file.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {

Tensor as_bytes(const Tensor& pixels) {
  if (pixels.dtype() == uint8) {
    return pixels;
  }
  const Tensor finite = all(isfinite(pixels), -1, true);
  const Tensor x = where(finite, cast(pixels, float32), 0);
  const auto largest = max(abs(x)).item<float>();
  const bool is_signed = min(x).item<float>() < 0;
  const float scale = largest < 1e-6F ? 0 : (is_signed ? 127.F : 255.F) / largest;
  const Tensor red = tensor({255, 0, 0, 255}, uint8)(Slice{.stop = pixels.shape()[-1]});
  return where(finite, cast(x * scale + (is_signed ? 128 : 0), uint8), red);
}

std::string png_of(const Tensor& image) {
  const Tensor bytes = in_order(image);
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.height = bytes.shape()[0];
  header.width = bytes.shape()[1];
  header.format = bytes.shape()[2] == 1   ? PNG_FORMAT_GRAY
                  : bytes.shape()[2] == 3 ? PNG_FORMAT_RGB
                                          : PNG_FORMAT_RGBA;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string png(size, '\0');
  if (png_image_write_to_memory(&header, png.data(), &size, 0, body(bytes).data, 0, nullptr) == 0) {
    fail("cannot encode {}: {}", describe(bytes), header.message);
  }
  png.resize(size);
  return png;
}

}  // namespace detail

void save_png(const std::filesystem::path& path, const Tensor& images, const PngOptions& options) {
  using namespace detail;
  const Unobserved unobserved;
  const int rank = images.rank();
  const std::int64_t channels = rank >= 3 ? images.shape()[-1] : 1;
  if (!images.has_value() || is_opaque(images.dtype()) || rank < 2 || rank > 4 ||
      images.size() == 0 || channels == 2 || channels > 4) {
    fail(
        "save_png: needs the values of [height, width], [height, width, channels] or [count, "
        "height, "
        "width, channels], with 1, 3 or 4 channels, got {}",
        describe(images));
  }
  const std::int64_t count = rank == 4 ? images.shape()[0] : 1;
  const std::int64_t height = images.shape()[rank == 4 ? 1 : 0];
  const std::int64_t width = images.shape()[rank == 4 ? 2 : 1];
  const std::int64_t zoom = options.zoom;
  const std::int64_t columns = std::min(
      count, options.columns.value_or(static_cast<std::int64_t>(std::ceil(std::sqrt(count)))));
  if (columns < 1 || zoom < 1) {
    fail("save_png: columns and zoom must be at least 1");
  }
  const std::int64_t rows = (count + columns - 1) / columns;
  const auto across = [&](std::int64_t cells, std::int64_t extent) {
    return static_cast<double>(cells) *
               (static_cast<double>(extent) * static_cast<double>(zoom) + 1) -
           1;
  };
  if (across(rows, height) * across(columns, width) > 0x1p28) {
    fail("save_png: {} by {} is more than 2^28 pixels", across(rows, height),
         across(columns, width));
  }

  const Tensor stacked = reshape(images.to(cpu()), {count, height, 1, width, 1, channels});
  const Tensor bytes = as_bytes(
      is_floating(images.dtype()) || images.dtype() == uint8 ? stacked : cast(stacked, float32));
  const Tensor zoomed = reshape(broadcast_to(bytes, {count, height, zoom, width, zoom, channels}),
                                {count, height * zoom, width * zoom, channels});
  // A white line parts the cells.
  const Tensor cells =
      pad(zoomed, {{0, rows * columns - count}, {0, 1}, {0, 1}, {0, 0}}, {.value = 255});
  const Tensor grid =
      transpose(reshape(cells, {rows, columns, height * zoom + 1, -1, channels}), {0, 2, 1, 3, 4});
  replace_file(path, png_of(reshape(grid, {rows * (height * zoom + 1), -1, channels})(
                         Slice{0, -1}, Slice{0, -1})));
}

}  // namespace reel
