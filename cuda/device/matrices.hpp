// Matrices on their way to LAPACK's routines and back. Those get float64, as on the host, in
// column-major order.
#pragma once

#include <climits>
#include <limits>

#include "device/rows.hpp"
#include "lapack.hpp"

namespace reel::detail::gpu {

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// The elements of a matrix that count. The others are taken for zeros.
enum class Part : std::uint8_t { whole, lower, upper };

REEL_DEVICE bool is_in(Part part, Whole row, Whole column) {
  return part == Part::whole || (part == Part::lower ? row >= column : row <= column);
}

// Strided matrices, for a kernel. A step of 0 repeats an element.
struct MatrixView {
  REEL_DEVICE double& operator()(Whole matrix, Whole row, Whole column) const {
    return data[matrix * step + row * down + column * along];
  }

  MatrixView transposed() const { return {data, step, along, down}; }
  MatrixView transposed_if(bool condition) const { return condition ? transposed() : *this; }
  // The first column or row, in place of all of them.
  MatrixView for_all_columns() const { return {data, step, down, 0}; }
  MatrixView for_all_rows() const { return {data, step, 0, along}; }

  double* data = nullptr;
  Whole step = 0;
  Whole down = 0;
  Whole along = 0;
};

struct ListAddresses {
  REEL_DEVICE void operator()(Whole i) const { each[i] = first + i * step; }

  double** each;
  double* first;
  Whole step;
};

// Column-major matrices that live for part of a kernel.
class ColumnMajor {
 public:
  ColumnMajor(Whole matrices, Whole height, Whole width)
      : count(matrices), rows(height), columns(width), memory_(float64, {count, columns, rows}) {}

  // Those of `source`, repeated to fill `batch`.
  ColumnMajor(const Array& source, Shape batch)
      : ColumnMajor(batch.size(), source.shape[-2], source.shape[-1]) {
    const Array by_columns = transposed(source);
    batch.push_back(columns);
    batch.push_back(rows);
    copy_within(view_of(by_columns, batch, {broadcast_strides(by_columns, batch)}),
                view_of(memory_, batch, {dense_strides(batch)}));
  }

  static Array transposed(const Array& x) {
    Shape shape = x.shape;
    shape.set(-2, x.shape[-1]);
    shape.set(-1, x.shape[-2]);
    Dims strides = x.strides;
    std::swap(strides[strides.size() - 2], strides.back());
    return view_of(x, shape, {strides});
  }

  // Their transposes, in row-major order.
  const Array& array() const { return memory_; }
  double* at(Whole matrix) const { return typed<double>(memory_) + matrix * rows * columns; }
  MatrixView view() const { return {at(0), rows * columns, 1, rows}; }

  // `some` of them, from `first` on. It is valid until the next call.
  lapack::Batch batch(Whole first, int some) {
    if (rows * columns > INT_MAX) {
      throw Unimplemented("a GPU cannot factor or solve with a matrix of 2^31 elements or more");
    }
    double** each = nullptr;
    if (some > 1) {
      const Temporary addresses = room_for<double*>(some);
      addresses_ = addresses.buffer();
      each = typed<double*>(addresses);
      launch_items(some, ListAddresses{each, at(first), rows * columns});
    }
    return {at(first), each, some, static_cast<int>(rows), static_cast<int>(columns)};
  }

  Whole count;
  Whole rows;
  Whole columns;

 private:
  Temporary memory_;
  Buffer addresses_;
};

// The axes of `x` before its matrices.
inline Shape batch_axes(const Array& x) { return Shape(std::span(x.shape.begin(), x.rank() - 2)); }

// Whether a batched routine is the faster way for matrices with these sides. It has few threads for
// each, so large ones go one by one, unless they are narrow and many.
inline bool suits_batches(Whole count, Whole short_side, Whole long_side) {
  return count > 1 && short_side <= 256 && long_side <= std::min<Whole>(128 * count, 1 << 15);
}

// Calls `work(first, some)` for all the matrices, one by one unless they are `batched`. The limit
// keeps the routines' grids and their 32-bit sizes in range.
template <class Work>
void in_batches(Whole count, bool batched, const Work& work, Whole most = 1 << 14) {
  const Whole step = batched ? most : 1;
  for (Whole first = 0; first < count; first += step) {
    work(first, static_cast<int>(std::min(step, count - first)));
  }
}

// The largest size in each column, rounded down to a power of two; NaN if an element is not
// finite.
struct MeasureColumns {
  REEL_DEVICE void operator()(Whole i, const Team& team) const {
    const Whole column = i % columns;
    double peak = std::numeric_limits<double>::min();
    for (Whole row = team.member; row < rows; row += team.size) {
      peak = is_in(part, row, column) ? larger(peak, fabs(data[i * rows + row])) : peak;
    }
    peak = team.joined(peak, [](double a, double b) { return larger(a, b); });
    if (team.member != 0) {
      return;
    }
    Unsigned bits = 0;
    memcpy(&bits, &peak, sizeof bits);
    bits &= Unsigned{0x7FF} << 52;
    memcpy(&peak, &bits, sizeof bits);
    scales[i] = peak <= std::numeric_limits<double>::max() ? peak : not_a_number;
  }

  const double* data;
  double* scales;
  Whole rows;
  Whole columns;
  Part part;
};

struct Standardize {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole row = i % rows;
    const Whole column = i / rows % columns;
    const Whole matrix = i / rows / columns;
    if (is_nan(matrix_scales[matrix])) {
      data[i] = row == column ? 1 : 0;
    } else if (!is_in(part, row, column)) {
      data[i] = 0;
    } else if (divisors.data != nullptr) {
      data[i] /= divisors(matrix, row, column);
    }
  }

  double* data;
  const double* matrix_scales;
  MatrixView divisors;
  Whole rows;
  Whole columns;
  Part part;
};

struct WriteResult {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole column = i % columns;
    const Whole row = i / columns % rows;
    const Whole matrix = i / columns / rows;
    if (is_nan(matrix_scales(matrix, 0, 0))) {
      return out.set_real(i, not_a_number);
    }
    double value = 0;
    if (is_in(part, row, column)) {
      value = source(matrix, row, column);
      for (const MatrixView& factor : factors) {
        value *= factor.data == nullptr ? 1 : factor(matrix, row, column);
      }
    }
    out.set_real(i, value);
  }

  Elements out;
  Whole rows;
  Whole columns;
  MatrixView matrix_scales;
  MatrixView source;
  Part part;
  MatrixView factors[2];
};

// What is divided by a power of two that brings it near 1, since a routine squares its elements.
enum class Scaled : std::uint8_t { nothing, columns, matrices };

// The matrices to be factored. The routines may hang or fault on one that is not finite, so the
// identity takes its place, and its results are all NaN.
class Factored : public ColumnMajor {
 public:
  Factored(const Array& source, const Shape& batch, Part part, Scaled scaled = Scaled::nothing)
      : ColumnMajor(source, batch),
        scaled_(scaled),
        column_scales_(count, 1, columns),
        matrix_scales_(count, 1, 1) {
    launch_rows(count * columns, rows,
                MeasureColumns{at(0), column_scales_.at(0), rows, columns, part});
    launch_rows(
        count, columns,
        MeasureColumns{column_scales_.at(0), matrix_scales_.at(0), columns, 1, Part::whole});
    launch_items(array().size,
                 Standardize{at(0), matrix_scales_.at(0), scales(), rows, columns, part});
  }

  // What each element was divided by; null if nothing.
  MatrixView scales() const {
    return scaled_ == Scaled::nothing   ? MatrixView{}
           : scaled_ == Scaled::columns ? column_scales_.view().for_all_rows()
                                        : MatrixView{matrix_scales_.at(0), 1};
  }

  // Sets `out`, as matrices of this height and width, to a `part` of `source`, times the factors
  // that are not null. If there is one matrix here, all the results depend on it.
  void write(const Array& out, Whole height, Whole width, MatrixView source,
             Part part = Part::whole, MatrixView first = {}, MatrixView second = {}) const {
    const MatrixView scales{matrix_scales_.at(0), count == 1 ? 0 : 1};
    launch_items(
        out.size,
        WriteResult{elements_in(out), height, width, scales, source, part, {first, second}});
  }

 private:
  Scaled scaled_;
  ColumnMajor column_scales_;
  ColumnMajor matrix_scales_;
};

}  // namespace reel::detail::gpu
