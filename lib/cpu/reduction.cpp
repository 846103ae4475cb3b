// The reduction engine. Any reduction is a few passes over [outer, length, inner] arrays. Long
// lengths are cut into blocks of fixed size, whose results are reduced again: that keeps sums
// accurate, and the same for any number of threads.
#include <algorithm>

#include "core/body.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

using Flags = SmallVector<bool, 8>;

template <class T, Reduction reduction>
struct IntegerLeaves {
  using Limits = std::numeric_limits<T>;
  static constexpr T identity = reduction == Reduction::sum    ? 0
                                : reduction == Reduction::prod ? 1
                                : reduction == Reduction::max  ? Limits::min()
                                                               : Limits::max();

  static T combine(T a, T b) {
    if constexpr (reduction == Reduction::sum) {
      return static_cast<T>(a + b);
    }
    if constexpr (reduction == Reduction::prod) {
      return static_cast<T>(a * b);
    }
    return reduction == Reduction::max ? std::max(a, b) : std::min(a, b);
  }

  static void each_row(const void* in, int64_t rows, int64_t stride, int64_t columns, void* out) {
    for (int64_t row = 0; row < rows; ++row) {
      T result = identity;
      for (int64_t i = 0; i < columns; ++i) {
        result = combine(result, static_cast<const T*>(in)[row * stride + i]);
      }
      static_cast<T*>(out)[row] = result;
    }
  }

  static void each_column(const void* in, int64_t rows, int64_t stride, int64_t columns,
                          void* out) {
    T* result = static_cast<T*>(out);
    std::fill_n(result, columns, identity);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; ++i) {
        result[i] = combine(result[i], static_cast<const T*>(in)[row * stride + i]);
      }
    }
  }
};

template <Reduction reduction>
ReductionLoops leaves_for(DType dtype) {
  return with_element_type(dtype, []<class T>() -> ReductionLoops {
    if constexpr (std::is_floating_point_v<T>) {
      return loops<T>().reduction(reduction);
    } else if constexpr (is_integer(dtype_of<T>)) {
      return {IntegerLeaves<T, reduction>::each_row, IntegerLeaves<T, reduction>::each_column};
    } else {
      fail<Unimplemented>("cannot reduce {}", dtype_of<T>);
    }
  });
}

struct Pass {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

class Engine {
 public:
  Engine(ReductionLoops leaves, DType dtype)
      : leaves_(leaves), item_(static_cast<int64_t>(item_size(dtype))) {}

  // Reduces the flagged axes of a row-major array, a run of adjacent ones at a time.
  void reduce(const void* in, const Shape& shape, const Flags& reduced, void* out) const {
    const SmallVector<Pass, 4> passes = plan(shape, reduced);
    Buffer partial;
    for (const Pass& pass : passes) {
      Buffer next =
          &pass == &passes.back() ? Buffer() : host_buffer(pass.outer * pass.inner * item_);
      run(pass, static_cast<const char*>(partial ? partial->data : in),
          static_cast<char*>(next ? next->data : out));
      partial = std::move(next);
    }
  }

 private:
  static SmallVector<Pass, 4> plan(const Shape& shape, const Flags& reduced) {
    SmallVector<Pass, 4> passes;
    int64_t inner = 1;
    for (int axis = shape.rank(); axis > 0;) {
      int64_t length = 1;
      while (axis > 0 && (reduced[axis - 1] || shape[axis - 1] == 1)) {
        length *= shape[--axis];
      }
      if (length != 1) {
        passes.push_back({Shape(std::span(shape.begin(), axis)).size(), length, inner});
      }
      if (axis > 0) {
        inner *= shape[--axis];
      }
    }
    if (passes.empty()) {
      passes.push_back({1, 1, inner});
    }
    return passes;
  }

  void run(const Pass& pass, const char* in, char* out) const {
    const int64_t block = pass.inner == 1 ? 2048 : 128;
    if (pass.length <= block) {
      return run_blocks(pass, block, 1, in, out);
    }
    const int64_t blocks = ceil_div(pass.length, block);
    const Scratch<char> partial(pass.outer * blocks * pass.inner * item_);
    run_blocks(pass, block, blocks, in, partial.data());
    run({pass.outer, blocks, pass.inner}, partial.data(), out);
  }

  // Writes [outer, blocks, inner].
  void run_blocks(const Pass& pass, int64_t block, int64_t blocks, const char* in,
                  char* out) const {
    const int64_t height = std::min(block, pass.length);
    if (pass.inner == 1 && blocks == 1) {
      parallel_for(pass.outer, 2 * grain_for(height), [&](int64_t begin, int64_t end) {
        leaves_.each_row(in + begin * height * item_, end - begin, height, height,
                         out + begin * item_);
      });
      return;
    }
    constexpr int64_t band = 1024;  // columns whose running values stay in the first cache
    const int64_t bands = ceil_div(pass.inner, band);
    const int64_t grain = 2 * grain_for(height * std::min(band, pass.inner));
    parallel_for(pass.outer * blocks * bands, grain, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % bands * band;
        const int64_t row = task / bands % blocks * block;
        const int64_t rows = std::min(block, pass.length - row);
        const char* from =
            in + ((task / bands / blocks * pass.length + row) * pass.inner + column) * item_;
        char* to = out + (task / bands * pass.inner + column) * item_;
        if (pass.inner == 1) {
          leaves_.each_row(from, 1, 0, rows, to);
        } else {
          leaves_.each_column(from, rows, pass.inner, std::min(band, pass.inner - column), to);
        }
      }
    });
  }

  ReductionLoops leaves_;
  int64_t item_;
};

template <Reduction reduction>
void reduce(const Array& in, const Flags& reduced, const Array& out) {
  Engine(leaves_for<reduction>(in.dtype), in.dtype)
      .reduce(Dense(in).as<void>(), in.shape, reduced, out.data);
}

Flags listed_axes(const KernelCall& call) {
  const int rank = call.in(0).rank();
  return call.inputs.size() == 1 ? Flags(rank, true) : axis_flags(integers_of(call.in(1)), rank);
}

template <Reduction reduction>
void reduce_listed(const KernelCall& call) {
  if (is_half_type(call.in(0).dtype)) {
    return run_widened(call, reduce_listed<reduction>);
  }
  reduce<reduction>(call.in(0), listed_axes(call), call.out());
}

void sum_to(const KernelCall& call) {
  const Array& in = call.in(0);
  if (is_half_type(in.dtype)) {
    return run_widened(call, sum_to);
  }
  reduce<Reduction::sum>(in, axes_summed_to(in.rank(), call.out().shape), call.out());
}

template <class T>
void divide(const Array& sums, int64_t count) {
  if (std::is_integral_v<T> && count == 0) {
    fail("integers have no mean over an empty axis");
  }
  for (T& sum : std::span(sums.as<T>(), sums.size)) {
    sum /= static_cast<T>(count);
  }
}

void mean(const KernelCall& call) {
  const Array& in = call.in(0);
  const Array& out = call.out();
  const int64_t count = in.size / out.size;
  if (is_half_type(in.dtype)) {
    return run_widened(call, mean);
  }
  if (is_floating(in.dtype)) {
    reduce<Reduction::sum>(in, listed_axes(call), out);
    return in.dtype == float32 ? divide<float>(out, count) : divide<double>(out, count);
  }
  // Narrow integers would overflow in their own type.
  const Temporary sums(in.dtype == uint64 ? uint64 : int64, out.shape);
  reduce<Reduction::sum>(Temporary(sums.dtype, in), listed_axes(call), sums);
  (sums.dtype == uint64 ? divide<std::uint64_t> : divide<int64_t>)(sums, count);
  copy(sums, out);
}

template <class T>
int64_t position_of_extreme(const T* x, int64_t count, bool largest) {
  if constexpr (std::is_floating_point_v<T>) {
    return loops<T>().find_extreme(x, count, largest);
  } else {
    return (largest ? std::max_element(x, x + count) : std::min_element(x, x + count)) - x;
  }
}

// A long row is cut into blocks, whose winners form a shorter row.
template <class T>
void find_in_rows(const T* x, int64_t rows, int64_t length, bool largest, int64_t* positions) {
  constexpr int64_t block = 2048;
  if (length <= block) {
    return parallel_for(rows, grain_for(length + 16), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        positions[row] = position_of_extreme(x + row * length, length, largest);
      }
    });
  }
  const int64_t blocks = ceil_div(length, block);
  const Scratch<int64_t> places(rows * blocks);
  const Scratch<T> winners(rows * blocks);
  parallel_for(rows * blocks, grain_for(block), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const T* row = x + i / blocks * length;
      const int64_t first = i % blocks * block;
      places[i] =
          first + position_of_extreme(row + first, std::min(block, length - first), largest);
      winners[i] = row[places[i]];
    }
  });
  find_in_rows(winners.data(), rows, blocks, largest, positions);
  for (int64_t row = 0; row < rows; ++row) {
    positions[row] = places[row * blocks + positions[row]];
  }
}

template <bool largest>
void find_extremes(const KernelCall& call) {
  const Array& in = call.in(0);
  if (is_half_type(in.dtype)) {
    return run_widened(call, find_extremes<largest>);
  }
  const int axis = checked_axis(call.attributes.as<AxisAttributes>().axis, in.rank());
  Dims extents(in.shape.begin(), in.shape.end());
  Dims strides = in.strides;
  for (Dims* list : {&extents, &strides}) {
    std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
  }
  const Dense rows(view_of(in, Shape(extents), {strides}));
  with_element_type(in.dtype, [&]<class T>() {
    if constexpr (!is_half<T>) {
      find_in_rows(rows.as<T>(), call.out().size, in.shape[axis], largest,
                   call.out().as<int64_t>());
    }
  });
}

constexpr Kernel reduction_table[] = {
    {Opcode::sum, reduce_listed<Reduction::sum>},
    {Opcode::max, reduce_listed<Reduction::max>},
    {Opcode::min, reduce_listed<Reduction::min>},
    {Opcode::prod, reduce_listed<Reduction::prod>},
    {Opcode::mean, mean},
    {Opcode::sum_to, sum_to},
    {Opcode::argmax, find_extremes<true>},
    {Opcode::argmin, find_extremes<false>},
};

}  // namespace

void sum_rows(DType dtype, const void* matrix, int64_t rows, int64_t columns, void* sums) {
  Engine(leaves_for<Reduction::sum>(dtype), dtype)
      .reduce(matrix, {rows, columns}, {true, false}, sums);
}

std::span<const Kernel> reduction_kernels() { return reduction_table; }

}  // namespace reel::detail::host
