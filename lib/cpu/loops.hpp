// The innermost loops, which simd/ builds once per instruction set. They run on one thread, take
// raw pointers, and neither allocate nor throw; everything above them is built once.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <reel/dtype.hpp>

namespace reel::detail::host {

using std::int64_t;

// One operand of an elementwise loop: rows of adjacent elements, or of one element repeated.
struct Sheet {
  void* data;
  int64_t row_stride;  // in elements
  bool repeats;
};

// The output is `sheets[0]`. It may be the same memory as an input.
using ElementwiseLoop = void (*)(const Sheet* sheets, int64_t rows, int64_t columns);

struct FloatLoops {
  std::string_view primitive;
  ElementwiseLoop for_float32;
  ElementwiseLoop for_float64;
};

// Casts adjacent elements.
using ConversionLoop = void (*)(const void* from, void* to, int64_t count);

enum class Reduction : std::uint8_t { sum, prod, max, min };

// The two leaves of the reduction engine. Both read `rows` rows, `stride` elements apart.
struct ReductionLoops {
  void (*each_row)(const void* in, int64_t rows, int64_t stride, int64_t columns, void* out);
  void (*each_column)(const void* in, int64_t rows, int64_t stride, int64_t columns, void* out);
};

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// c = a b, or c += a b. The columns of c are adjacent, and no size is 0.
template <class T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  bool accumulate = false;
};

// The blocks in which a product packs its operands, in elements.
inline constexpr int64_t product_block_rows = 120;
inline constexpr int64_t product_block_columns = 256;
inline constexpr int64_t product_block_depth = 256;
inline constexpr int64_t product_workspace =
    (product_block_rows + product_block_columns) * product_block_depth;

// Windows on a channels-last image. Each has `cells` entries in `pixels`: the number of a pixel, or
// -1 for padding.
struct Windows {
  const int64_t* pixels;
  int64_t count;
  int64_t cells;
  int64_t channels;      // used from each pixel
  int64_t pixel_stride;  // in elements
};

// Rows of channels, with one of each vector per channel.
template <class T>
struct Normalization {
  const T* x;
  const T* centre;
  const T* scale;
  const T* offset;
  T* y;
  int64_t rows;
  int64_t channels;
};

template <class T>
struct AdamUpdate {
  const T* weight;
  const T* m;
  const T* v;
  const T* gradient;
  T* new_weight;
  T* new_m;
  T* new_v;
  T beta1;
  T beta2;
  T rate;
  T epsilon;
};

template <class T>
struct TypedLoops {
  ReductionLoops (*reduction)(Reduction);
  // The position of the first NaN, or else of the first largest or smallest element.
  int64_t (*find_extreme)(const T* x, int64_t count, bool largest);
  // to[row][column] = from[column][row]
  void (*transpose)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                    int64_t columns);
  void (*product)(const Product<T>&, T* workspace);

  // Both return the row's largest element and the sum of exp(element - largest).
  struct Exponentials {
    T largest;
    T sum;
  };
  Exponentials (*softmax)(const T* x, int64_t count, T* y);
  Exponentials (*log_softmax)(const T* x, int64_t count, T* y);

  // Per channel: the mean, and the sum of squared distances from it.
  void (*moments)(const T* x, int64_t rows, int64_t channels, T* mean, T* squares);
  // Per channel: the sums of dy and of dy (x - centre).
  void (*gradient_moments)(const T* x, const T* dy, const T* centre, int64_t rows, int64_t channels,
                           T* sum, T* dot);
  // y = (x - centre) scale + offset, plus dy gain if dy is given.
  void (*normalize)(const Normalization<T>&, const T* dy, const T* gain);

  // Between an image and a matrix with a row per window.
  void (*gather_patches)(const Windows&, const T* image, T* patches);
  void (*add_patches)(const Windows&, const T* patches, T* image);

  void (*avg_pool)(const Windows&, const T* image, T* pooled);
  // Adds an equal share of each of `pooled` to the cells of its window.
  void (*spread_means)(const Windows&, const T* pooled, T* image);

  void (*max_pool)(const Windows&, const T* image, T* pooled);
  // At the place of each window's maximum: adds `pooled` to `target`, or takes from `source`.
  void (*add_at_maxima)(const Windows&, const T* image, const T* pooled, T* target);
  void (*take_at_maxima)(const Windows&, const T* image, const T* source, T* pooled);

  void (*adam)(const AdamUpdate<T>&, int64_t begin, int64_t end);
};

struct InstructionSet {
  std::string_view name;
  std::span<const FloatLoops> (*elementwise[2])();
  // Null unless exactly one of the types is float32.
  ConversionLoop (*conversion)(DType from, DType to);
  TypedLoops<float> for_float32;
  TypedLoops<double> for_float64;
};

// The set in use.
const InstructionSet& instructions();

template <class T>
const TypedLoops<T>& loops() {
  if constexpr (sizeof(T) == 4) {
    return instructions().for_float32;
  } else {
    return instructions().for_float64;
  }
}

}  // namespace reel::detail::host
