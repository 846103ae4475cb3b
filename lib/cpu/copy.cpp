// Copies between layouts and types, and the primitives that are no more than that.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/walk.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

using Step = Walk<2>::Offsets;  // of the source, then of the destination
using CopyLoop = void (*)(const void* from, void* to, int64_t count, Step step);

template <class From, class To>
void copy_row(const void* from, void* to, int64_t count, Step step) {
  const auto* source = static_cast<const From*>(from);
  auto* target = static_cast<To*>(to);
  if (step[0] == 1 && step[1] == 1) {
    if constexpr (std::is_same_v<From, To>) {
      std::memcpy(target, source, count * sizeof(To));
    } else {
      for (int64_t i = 0; i < count; ++i) {
        target[i] = convert<To>(source[i]);
      }
    }
  } else if (step[0] == 0 && step[1] == 1) {
    std::fill_n(target, count, convert<To>(*source));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      target[i * step[1]] = convert<To>(source[i * step[0]]);
    }
  }
}

CopyLoop copy_loop(DType from, DType to) {
  return with_element_type(from, [&]<class From>() {
    return with_element_type(to, []<class To>() -> CopyLoop { return copy_row<From, To>; });
  });
}

// For a target with adjacent columns, and a source with adjacent columns or rows.
template <class T>
void copy_in_vectors(const void* from, void* to, int64_t rows, int64_t columns, Step along,
                     Step down) {
  const auto* source = static_cast<const T*>(from);
  auto* target = static_cast<T*>(to);
  if (along[0] == 1) {
    loops<T>().copy_rows(source, down[0], target, down[1], rows, columns, columns);
  } else {
    loops<T>().transpose(source, along[0], target, down[1], rows, columns);
  }
}

void copy_into_shape(const KernelCall& call) {
  Array target = call.out();
  target.lay_out(call.in(0).shape);
  copy(call.in(0), target);
}

void update_slice(const KernelCall& call) {
  const Array& out = call.out();
  const Array part =
      slice_for_update(out, call.attributes.as<SliceAttributes>(), call.in(1), call.in(2).shape);
  if (out.data != call.in(0).data) {
    copy(call.in(0), out);
  }
  copy(view_of(call.in(2), part.shape, {broadcast_strides(call.in(2), part.shape)}), part);
}

void concat(const KernelCall& call) {
  const Array& out = call.out();
  const int axis = checked_axis(call.attributes.as<AxisAttributes>().axis, out.rank());
  const int64_t parts = std::ssize(call.inputs);
  const auto copy_parts = [&](int64_t begin, int64_t end) {
    int64_t start = 0;
    for (int64_t i = 0; i < end; start += call.in(i++).shape[axis]) {
      if (i < begin) {
        continue;
      }
      copy(call.in(i), view_of(out, call.in(i).shape, {out.strides, start * out.strides[axis]}));
    }
  };
  // Threads share each large part, or else take some small ones each.
  const bool all_small = std::ranges::all_of(
      call.inputs, [](const Array* part) { return part->size < 4 * work_per_thread; });
  parallel_for(parts, all_small ? grain_for(out.size / parts) : parts, copy_parts);
}

// A complex array as one of 32-bit words, with one more axis.
Array as_words(const Array& array) {
  const auto words = static_cast<int64_t>(item_size(array.dtype) / sizeof(std::uint32_t));
  Shape shape = array.shape;
  shape.push_back(words);
  Dims strides = array.strides;
  for (int64_t& stride : strides) {
    stride *= words;
  }
  strides.push_back(1);
  Array view = view_of(array, shape, {strides});
  view.dtype = uint32;
  return view;
}

constexpr Kernel copy_table[] = {
    {Opcode::cast, copy_into_shape},      {Opcode::concat, concat},
    {Opcode::reshape, copy_into_shape},   {Opcode::contiguous, copy_into_shape},
    {Opcode::slice_update, update_slice},
};

}  // namespace

void copy(const Array& from, const Array& to) {
  if (is_complex(from.dtype) && from.dtype == to.dtype) {
    return copy(as_words(from), as_words(to));
  }
  const CopyLoop loop = copy_loop(from.dtype, to.dtype);
  const auto from_size = static_cast<int64_t>(item_size(from.dtype));
  const auto to_size = static_cast<int64_t>(item_size(to.dtype));
  const ConversionLoop in_order =
      from.dtype == to.dtype ? nullptr : instructions().conversion(from.dtype, to.dtype);
  const auto run = [&](int64_t source, int64_t target, int64_t count, Step step) {
    const char* first = from.as<char>() + source * from_size;
    char* destination = to.as<char>() + target * to_size;
    if (in_order != nullptr && step == Step{1, 1}) {
      return in_order(first, destination, count);
    }
    loop(first, destination, count, step);
  };
  if (from.contiguous && to.contiguous) {
    parallel_for(to.size, 2 * work_per_thread,
                 [&](int64_t begin, int64_t end) { run(begin, begin, end - begin, {1, 1}); });
    return;
  }

  const Walk<2> walk(to.shape, {from.strides, to.strides});
  const Step along = walk.columns().strides;
  const Step down = walk.rows().strides;
  // A transpose is done in narrow bands, so that each cache line read serves the next rows too.
  const bool transposing = std::abs(along[0]) > 1 && std::abs(down[0]) == 1;
  const bool short_rows = along[0] == 1 && walk.columns().extent * from_size <= 2048;
  const bool in_vectors = (short_rows || (transposing && down[0] == 1)) && along[1] == 1 &&
                          from.dtype == to.dtype && from_size >= 4;
  parallel_for(to.size, work_per_thread, [&](int64_t begin, int64_t end) {
    walk.run(begin, end, [&](Step start, int64_t rows, int64_t columns) {
      if (in_vectors) {
        const auto copy_sheet = from_size == 4 ? copy_in_vectors<float> : copy_in_vectors<double>;
        return copy_sheet(from.as<char>() + start[0] * from_size,
                          to.as<char>() + start[1] * to_size, rows, columns, along, down);
      }
      const int64_t band = transposing ? 32 : columns;
      for (int64_t column = 0; column < columns; column += band) {
        for (int64_t row = 0; row < rows; ++row) {
          run(start[0] + row * down[0] + column * along[0],
              start[1] + row * down[1] + column * along[1], std::min(band, columns - column),
              along);
        }
      }
    });
  });
}

std::span<const Kernel> copy_kernels() { return copy_table; }

}  // namespace reel::detail::host
