// The innermost loops, which simd/ builds once per instruction set. They run on one thread, take
// raw pointers, and neither allocate nor throw; everything above them is built once.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <reel/dtype.hpp>

#include "core/elementwise_loop.hpp"
#include "core/opcode.hpp"

namespace reel::detail::host {

using std::int64_t;

// An operand of a chain. A batch of its vectors starts at data[row * row_stride + column *
// column_stride], and they are `step` elements apart.
struct Stream {
  void* data;
  int64_t row_stride;
  int64_t column_stride;  // 1, or 0 for a repeated element or a temporary
  int64_t step;
};

// A chain works on this many vectors at a time, which stay in registers from stage to stage.
inline constexpr int64_t batch_vectors = 8;

// A stage's code for a batch and for one vector. Only simd/ knows the true types.
struct StageCode {
  void (*for_batch)() = nullptr;
  void (*for_vector)() = nullptr;
};

// A step of a chain of float32 ops, in which a bool is 0 or 1. It replaces the running values by a
// function of them and of some streams, and jumps to the next step.
struct Stage {
  static constexpr int none = -1;

  StageCode code;
  int streams[2] = {};
  ElementwiseLoop loop = nullptr;  // for a function without code of its own
  // Only the code for one vector heeds these: a stream to load the running values from first, and
  // one to store them in afterwards.
  int source = none;
  int target = none;
};

struct ChainLoops {
  // Each by whether its stream holds bools.
  StageCode load[2];
  StageCode load_repeated[2];
  StageCode store[2];
  StageCode finish;
  // They call `Stage::loop`; the binary ones by the operand that the running values are.
  StageCode unary_loop;
  StageCode binary_loop[2];
  // A batch lies along a row, or else down a column.
  void (*run)(const Stage*, const Stream*, int64_t rows, int64_t columns, bool downwards);
};

struct FloatLoops {
  Opcode opcode;
  ElementwiseLoop for_float32;
  ElementwiseLoop for_float64;
  StageCode stages[3] = {};  // by the operand that the running values are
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

// The left side of a product, whose rows may lie anywhere, as a convolution's windows do. Each is
// some runs of evenly spaced elements: data[rows[row] + runs[run] + i * step], for i < run_length.
template <class T>
struct Gathered {
  const T* data;
  std::span<const int64_t> rows;
  std::span<const int64_t> runs;
  int64_t run_length;
  int64_t step;
};

// The right side, in panels of `TypedLoops::panel_columns` adjacent columns. Each row of a panel
// can be read up to a whole number of vectors.
template <class T>
struct Panels {
  const T* data;
  int64_t columns;
  int64_t row_stride;
  int64_t panel_stride;
};

// c = a b, or c += a b; then c += addend, if that has data. Both have adjacent columns.
template <class T>
struct PanelProduct {
  Gathered<T> a;
  Panels<T> b;
  Matrix<T> c;
  bool accumulate = false;
  Matrix<const T> addend{};
};

// A square of pixels, each of adjacent channels. Those outside the ranges count as zeros, and are
// not touched.
struct Square {
  float* data;
  int64_t start;  // of the first pixel, which may lie outside
  int64_t row_stride;
  int64_t column_stride;
  int first_row = 0;
  int end_row = 0;
  int first_column = 0;
  int end_column = 0;
};

// The size of the terms that some weights' gradients were summed from: in all, and of those in
// doubt.
struct Doubt {
  float all = 0;
  float doubtful = 0;
};

// Winograd's transforms, for 4 x 4 results of a 3 x 3 filter. A transformed square is 6 x 6 and
// whole, with channels padded to whole vectors.
struct WinogradLoops {
  void (*from_inputs)(const Square& inputs, const Square& transformed, int64_t channels);
  void (*from_filter)(const Square& filter, const Square& transformed, int64_t channels);
  void (*from_results)(const Square& results, const Square& transformed, int64_t channels);
  // False if the results cannot be trusted.
  bool (*to_results)(const Square& transformed, const Square& results, int64_t channels);
  Doubt (*to_filter)(const Square& transformed, const Square& filter, int64_t channels);
};

// Windows on a channels-last image. Each has `cells` entries in `pixels`: the number of a pixel, or
// -1 for padding.
struct Windows {
  const int64_t* pixels;
  int64_t count;
  int64_t cells;
  int64_t channels;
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

// Rows that are each normalized by their own mean and variance.
template <class T>
struct LayerRows {
  const T* x;
  const T* scale;
  int64_t rows;
  int64_t columns;
  T epsilon;
  bool is_centred;  // false for an RMS norm, which takes the mean to be 0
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
  T kept;  // the share of the weight that its decay leaves
};

template <class T>
struct TypedLoops {
  int64_t vector_width;
  int64_t panel_columns;

  ReductionLoops (*reduction)(Reduction);
  // The position of the first NaN, or else of the first largest or smallest element.
  int64_t (*find_extreme)(const T* x, int64_t count, bool largest);
  // to[row][column] = from[column][row]
  void (*transpose)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                    int64_t columns);
  // to[row][column] = from[row][column], and zeros from there up to `padded_columns`.
  void (*copy_rows)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                    int64_t columns, int64_t padded_columns);

  void (*multiply)(const PanelProduct<T>&);
  // y += x b, for a vector x and a b whose columns or rows are adjacent.
  void (*add_vector_product)(const T* x, Matrix<const T> b, int64_t depth, int64_t columns, T* y);

  // Both return the row's largest element and the sum of exp(element - largest).
  struct Exponentials {
    T largest;
    T sum;
  };
  Exponentials (*softmax)(const T* x, int64_t count, T* y);
  Exponentials (*log_softmax)(const T* x, int64_t count, T* y);
  // dx = factor y (dy - the sum of y dy). It may overwrite dy.
  void (*softmax_grad)(const T* y, const T* dy, int64_t count, T factor, T* dx);

  // Per channel: the mean, and the sum of squared distances from it.
  void (*moments)(const T* x, int64_t rows, int64_t channels, T* mean, T* squares);
  // Per channel: the sums of dy and of dy (x - centre).
  void (*gradient_moments)(const T* x, const T* dy, const T* centre, int64_t rows, int64_t channels,
                           T* sum, T* dot);
  // y = (x - centre) scale + offset, plus dy gain if dy is given.
  void (*normalize)(const Normalization<T>&, const T* dy, const T* gain);

  void (*layer_norm)(const LayerRows<T>&, const T* offset, T* y);
  // It adds to the last two.
  void (*layer_norm_grad)(const LayerRows<T>&, const T* dy, T* dx, T* d_scale, T* d_offset);

  // Between an image and a matrix with a row per window.
  void (*gather_patches)(const Windows&, const T* image, T* patches);
  void (*add_patches)(const Windows&, const T* patches, T* image);

  void (*avg_pool)(const Windows&, const T* image, T* pooled);
  // Adds an equal share of each of `pooled` to the cells of its window.
  void (*spread_means)(const Windows&, const T* pooled, T* image);

  void (*max_pool)(const Windows&, const T* image, T* pooled);
  // The same as the next on zeros, for windows that hold each pixel once.
  void (*put_at_maxima)(const Windows&, const T* image, const T* pooled, T* target);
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
  WinogradLoops (*winograd)();
  ChainLoops (*chain)();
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
