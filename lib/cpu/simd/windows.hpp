// The loops of pooling, and of the patches that turn a convolution into a matrix product.
#pragma once

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

template <class T>
void gather_patches(const Windows& windows, const T* image, T* patches) {
  const Windows w = windows;  // a copy that the stores cannot alias
  const int64_t cells = w.count * w.cells;
  if (w.channels == 1) {
    for (int64_t cell = 0; cell < cells; ++cell) {
      patches[cell] = w.pixels[cell] < 0 ? 0 : image[w.pixels[cell] * w.channels];
    }
    return;
  }
  for (int64_t cell = 0; cell < cells; ++cell, patches += w.channels) {
    const int64_t pixel = w.pixels[cell];
    across<T>(w.channels, [&](int64_t i, auto lanes) {
      lanes.store(patches + i,
                  pixel < 0 ? Vector<T>(0) : lanes.load(image + pixel * w.channels + i));
    });
  }
}

template <class T>
void add_patches(const Windows& windows, const T* patches, T* image) {
  const Windows w = windows;
  for (int64_t cell = 0; cell < w.count * w.cells; ++cell, patches += w.channels) {
    if (w.pixels[cell] < 0) {
      continue;
    }
    T* pixel = image + w.pixels[cell] * w.channels;
    across<T>(w.channels, [&](int64_t i, auto lanes) {
      lanes.store(pixel + i, lanes.load(pixel + i) + lanes.load(patches + i));
    });
  }
}

// How many of a window's cells are not padding.
template <class T>
Vector<T> cells_inside(const int64_t* pixels, int64_t cells) {
  int64_t count = 0;
  for (int64_t cell = 0; cell < cells; ++cell) {
    count += pixels[cell] >= 0 ? 1 : 0;
  }
  return Vector<T>(static_cast<T>(count));
}

template <class T>
[[gnu::flatten]] void avg_pool(const Windows& windows, const T* image, T* pooled) {
  constexpr int64_t block = 128;  // keeps the sum of a large window accurate
  const Windows w = windows;
  for (int64_t window = 0; window < w.count; ++window, pooled += w.channels) {
    const int64_t* pixels = w.pixels + window * w.cells;
    const Vector<T> count = cells_inside<T>(pixels, w.cells);
    across<T>(w.channels, [&](int64_t i, auto lanes) {
      Vector<T> total(0);
      for (int64_t first = 0; first < w.cells; first += block) {
        Vector<T> part(0);
        for (int64_t cell = first; cell < w.cells && cell < first + block; ++cell) {
          if (pixels[cell] >= 0) {
            part += lanes.load(image + pixels[cell] * w.channels + i);
          }
        }
        total += part;
      }
      lanes.store(pooled + i, quotient(total, count));
    });
  }
}

template <class T>
[[gnu::flatten]] void spread_means(const Windows& windows, const T* pooled, T* image) {
  const Windows w = windows;
  for (int64_t window = 0; window < w.count; ++window, pooled += w.channels) {
    const int64_t* pixels = w.pixels + window * w.cells;
    const Vector<T> count = cells_inside<T>(pixels, w.cells);
    across<T>(w.channels, [&](int64_t i, auto lanes) {
      const Vector<T> share = quotient(lanes.load(pooled + i), count);
      for (int64_t cell = 0; cell < w.cells; ++cell) {
        if (pixels[cell] < 0) {
          continue;
        }
        T* target = image + pixels[cell] * w.channels + i;
        lanes.store(target, lanes.load(target) + share);
      }
    });
  }
}

// Calls `visit(lanes, position in the pooled array, largest, cells)` for each vector of channels of
// each window. `cells(f)` calls f with the position in the image of each cell that is not padding.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_maximum(Windows w, const T* image, const Visit& visit) {
  for (int64_t window = 0; window < w.count; ++window) {
    const int64_t* pixels = w.pixels + window * w.cells;
    across<T>(w.channels, [&](int64_t i, auto lanes) {
      const auto cells = [&](const auto& at_cell) {
        for (int64_t cell = 0; cell < w.cells; ++cell) {
          if (pixels[cell] >= 0) {
            at_cell(pixels[cell] * w.channels + i);
          }
        }
      };
      Vector<T> largest(-infinity<T>);
      cells([&](int64_t at) { largest = larger(largest, lanes.load(image + at)); });
      visit(lanes, window * w.channels + i, largest, cells);
    });
  }
}

// Tells, of a window's cells in order, which lanes hold the first of the largest values.
template <class T>
class FirstMaximum {
 public:
  explicit FirstMaximum(Vector<T> largest) : largest_(largest), pending_(true) {}

  auto operator()(Vector<T> cell) {
    const auto found = pending_ & ((cell == largest_) | xsimd::isnan(cell));
    pending_ = pending_ & !found;
    return found;
  }

 private:
  Vector<T> largest_;
  xsimd::batch_bool<T> pending_;
};

template <class T>
[[gnu::flatten]] void max_pool(const Windows& windows, const T* image, T* pooled) {
  for_each_maximum(windows, image, [&](auto lanes, int64_t out, Vector<T> largest, const auto&) {
    lanes.store(pooled + out, largest);
  });
}

template <class T, bool adds>
[[gnu::flatten]] void send_to_maxima(const Windows& windows, const T* image, const T* pooled,
                                     T* target) {
  for_each_maximum(
      windows, image, [&](auto lanes, int64_t out, Vector<T> largest, const auto& cells) {
        FirstMaximum<T> is_first(largest);
        const Vector<T> gradient = lanes.load(pooled + out);
        cells([&](int64_t at) {
          const Vector<T> share =
              xsimd::select(is_first(lanes.load(image + at)), gradient, Vector<T>(0));
          lanes.store(target + at, (adds ? lanes.load(target + at) : Vector<T>(0)) + share);
        });
      });
}

template <class T>
[[gnu::flatten]] void take_at_maxima(const Windows& windows, const T* image, const T* source,
                                     T* pooled) {
  for_each_maximum(
      windows, image, [&](auto lanes, int64_t out, Vector<T> largest, const auto& cells) {
        FirstMaximum<T> is_first(largest);
        Vector<T> taken(0);
        cells([&](int64_t at) {
          taken = xsimd::select(is_first(lanes.load(image + at)), lanes.load(source + at), taken);
        });
        lanes.store(pooled + out, taken);
      });
}

}  // namespace reel::detail::host::simd
