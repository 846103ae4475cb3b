// Reading and writing at indices along one axis.
#include <cmath>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

// Input 0 seen as [outer, length, inner], with input 1 as checked positions along its middle axis.
struct Positions {
  explicit Positions(const KernelCall& call) : indices(int64, call.in(1)) {
    const Shape& shape = call.in(0).shape;
    axis = checked_axis(call.attributes.as<AxisAttributes>().axis, shape.rank());
    outer = Shape(std::span(shape.begin(), axis)).size();
    length = shape[axis];
    inner = dense_strides(shape)[axis];
    for (const int64_t index : std::span(indices.as<int64_t>(), indices.size)) {
      if (index < 0 || index >= length) {
        fail("index {} is out of range for axis {} of shape {}", index, axis, shape);
      }
    }
  }

  // Calls `visit(i, row of [outer, length])` for the items [begin, end) of [outer, indices].
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t* positions = indices.as<int64_t>();
    while (begin < end) {
      const int64_t first_row = begin / indices.size * length;
      const int64_t first_item = begin - begin % indices.size;
      for (const int64_t stop = std::min(end, first_item + indices.size); begin < stop; ++begin) {
        visit(begin, first_row + positions[begin - first_item]);
      }
    }
  }

  Temporary indices;
  int axis;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

void gather_from_view(const Array& x, const Positions& positions, const Array& out) {
  Shape slice = x.shape;
  slice.set(positions.axis, positions.indices.size);
  const Dims out_strides = dense_strides(slice);
  slice.set(positions.axis, 1);
  for (int64_t i = 0; i < positions.indices.size; ++i) {
    copy(view_of(x, slice,
                 {x.strides, positions.indices.as<int64_t>()[i] * x.strides[positions.axis]}),
         view_of(out, slice, {out_strides, i * positions.inner}));
  }
}

void gather_slices(const KernelCall& call) {
  const Positions positions(call);
  // A few slices of a strided view are not worth a dense copy of all of it.
  if (!call.in(0).contiguous &&
      call.out().size + 256 * positions.indices.size < call.in(0).size / 2) {
    return gather_from_view(call.in(0), positions, call.out());
  }
  const Dense x(call.in(0));
  const auto copy_slices = [&](auto bytes) {
    parallel_for(positions.outer * positions.indices.size, grain_for(positions.inner + 2),
                 [&](int64_t begin, int64_t end) {
                   positions.for_each(begin, end,
                                      [bytes, to = call.out().as<char>(), from = x.as<char>()](
                                          int64_t i, int64_t row) {
                                        std::memcpy(to + i * bytes, from + row * bytes, bytes);
                                      });
                 });
  };
  // Single elements need no call.
  const int64_t bytes = positions.inner * static_cast<int64_t>(item_size(call.out().dtype));
  if (bytes == 4) {
    return copy_slices(std::integral_constant<int64_t, 4>());
  }
  if (bytes == 8) {
    return copy_slices(std::integral_constant<int64_t, 8>());
  }
  copy_slices(bytes);
}

struct Replaced {
  auto operator()(auto /*old*/, auto update) const { return update; }
};

struct Added {
  template <class T>
  T operator()(T old, T update) const {
    return static_cast<T>(old + update);
  }
};

template <bool largest>
struct Extreme {
  template <class T>
  T operator()(T old, T update) const {
    return (largest ? update > old : update < old) || std::isnan(update) ? update : old;
  }
};

// float64 sums for the positions that so many updates go to that float32 would lose digits.
class LongSums {
 public:
  LongSums() = default;
  explicit LongSums(const Positions& positions)
      : length_(positions.length), inner_(positions.inner) {
    constexpr int64_t most_in_float32 = 256;
    const std::span indices(positions.indices.as<int64_t>(), positions.indices.size);
    // Counting must not make a few updates of a large table cost by the table.
    if (std::ssize(indices) <= most_in_float32 || std::ssize(indices) < length_ / 64) {
      return;
    }
    slots_.resize(length_);
    for (const int64_t index : indices) {
      ++slots_[index];
    }
    for (int64_t& slot : slots_) {
      slot = slot > most_in_float32 ? crowded_++ : -1;
    }
    sums_.resize(positions.outer * crowded_ * inner_);
  }

  bool any() const { return crowded_ != 0; }

  // Null unless this row of [outer, length] has them.
  double* of(int64_t row) {
    const int64_t slot = any() ? slots_[row % length_] : -1;
    return slot < 0 ? nullptr : &sums_[(row / length_ * crowded_ + slot) * inner_];
  }

 private:
  int64_t length_ = 0;
  int64_t inner_ = 0;
  int64_t crowded_ = 0;
  std::vector<int64_t> slots_;
  std::vector<double> sums_;
};

// Each thread owns some rows of the result, so updates keep their order on any number of them.
template <class T, class Join>
void scatter_as(const KernelCall& call) {
  const Positions positions(call);
  const Array& out = call.out();
  const Dense updates(call.in(2));
  if (out.data != call.in(0).data) {
    copy(call.in(0), out);
  }
  const int64_t inner = positions.inner;
  const int64_t rows = positions.outer * positions.length;
  const int64_t count = positions.indices.size;
  constexpr bool adds_floats = std::is_same_v<T, float> && std::is_same_v<Join, Added>;
  LongSums long_sums = adds_floats ? LongSums(positions) : LongSums();
  // Each share reads all the indices, so there is only one for a thread.
  const int64_t shares = std::min(rows, shares_for(call.in(2).size));
  for_each_share(rows, shares, [&](int64_t /*share*/, int64_t begin, int64_t end) {
    const auto update_row = [&](int64_t i, int64_t row) {
      if (row < begin || row >= end) {
        return;
      }
      const T* update = updates.as<T>() + i * inner;
      if constexpr (adds_floats) {
        if (double* sums = long_sums.of(row)) {
          for (int64_t k = 0; k < inner; ++k) {
            sums[k] += update[k];
          }
          return;
        }
      }
      T* target = out.as<T>() + row * inner;
      for (int64_t k = 0; k < inner; ++k) {
        target[k] = Join()(target[k], update[k]);
      }
    };
    positions.for_each(begin / positions.length * count, ceil_div(end, positions.length) * count,
                       update_row);
    for (int64_t row = begin; long_sums.any() && row < end; ++row) {
      const double* sums = long_sums.of(row);
      float* target = out.as<float>() + row * inner;
      for (int64_t k = 0; sums != nullptr && k < inner; ++k) {
        target[k] = static_cast<float>(target[k] + sums[k]);
      }
    }
  });
}

template <class Join>
void scatter_slices(const KernelCall& call) {
  with_element_type(call.out().dtype, [&]<class T>() {
    if constexpr (is_half<T> && !std::is_same_v<Join, Replaced>) {
      run_widened(call, scatter_as<float, Join>);
    } else {
      scatter_as<T, Join>(call);
    }
  });
}

void indices_in_range(const KernelCall& call) {
  const Array& out = call.out();
  const int64_t extent = *call.in(1).as<int64_t>();
  const bool wraps =
      call.attributes.as<RangeAttributes>().negatives_from_the_end && call.in(0).dtype != uint64;
  copy(call.in(0), out);
  for (int64_t& index : std::span(out.as<int64_t>(), out.size)) {
    if (index >= extent || index < (wraps ? -extent : 0)) {
      fail("index {} is out of range for an extent of {}", index, extent);
    }
    if (index < 0) {
      index += extent;
    }
  }
}

void positions_of_true(const KernelCall& call) {
  const Dense flags(call.in(0));
  const Array& out = call.out();
  int64_t found = 0;
  for (int64_t i = 0; i < call.in(0).size && found < out.size; ++i) {
    out.as<int64_t>()[found] = i;
    found += flags.as<bool>()[i] ? 1 : 0;
  }
  // A graph's count can be fed.
  if (found < out.size) {
    fail("only {} elements are true, not {}", found, out.size);
  }
}

constexpr Kernel gathering_table[] = {
    {Opcode::gather, gather_slices},
    {Opcode::scatter_replace, scatter_slices<Replaced>},
    {Opcode::scatter_add, scatter_slices<Added>},
    {Opcode::scatter_max, scatter_slices<Extreme<true>>},
    {Opcode::scatter_min, scatter_slices<Extreme<false>>},
    {Opcode::in_range, indices_in_range},
    {Opcode::nonzero, positions_of_true},
};

}  // namespace

std::span<const Kernel> gathering_kernels() { return gathering_table; }

}  // namespace reel::detail::host
