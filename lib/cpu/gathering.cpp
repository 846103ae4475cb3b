// Reading and adding at indices along one axis.
#include <cstring>

#include "core/fail.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

// Input 0 seen as [outer, length, inner], with input 1 as checked positions along its middle axis.
struct Positions {
  explicit Positions(const KernelCall& call) : indices(int64, call.in(1)) {
    const Shape& shape = call.in(0).shape;
    const int axis = checked_axis(call.attributes.as<AxisAttributes>().axis, shape.rank());
    outer = Shape(std::span(shape.begin(), axis)).size();
    length = shape[axis];
    inner = dense_strides(shape)[axis];
    const bool may_be_negative = call.in(1).dtype != uint64;
    for (int64_t& index : std::span(indices.as<int64_t>(), indices.size)) {
      if (index >= length || index < (may_be_negative ? -length : 0)) {
        fail("index {} is out of range for axis {} of shape {}", index, axis, shape);
      }
      if (index < 0) index += length;
    }
  }

  // Where, in input 0, the slice for item `i` of [outer, indices] starts.
  int64_t start(int64_t i) const {
    return (i / indices.size * length + indices.as<int64_t>()[i % indices.size]) * inner;
  }

  Temporary indices;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

void take(const KernelCall& call) {
  const Positions positions(call);
  const Dense x(call.in(0));
  const auto item = static_cast<int64_t>(item_size(call.out().dtype));
  const int64_t bytes = positions.inner * item;
  parallel_for(positions.outer * positions.indices.size, grain_for(positions.inner + 8),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   std::memcpy(call.out().as<char>() + i * bytes,
                               x.as<char>() + positions.start(i) * item, bytes);
                 }
               });
}

// Each thread owns some rows of the result, so every sum has the same order on any number of them.
template <class T>
void add_at_positions(const KernelCall& call) {
  const Positions positions(call);
  const Array& out = call.out();
  const Dense updates(call.in(2));
  if (out.data != call.in(0).data) copy(call.in(0), out);
  const int64_t inner = positions.inner;
  const int64_t rows = positions.outer * positions.length;
  parallel_for(rows, grain_for(call.in(2).size / rows), [&](int64_t begin, int64_t end) {
    const int64_t count = positions.indices.size;
    for (int64_t i = begin / positions.length * count; i < ceil_div(end, positions.length) * count;
         ++i) {
      const int64_t start = positions.start(i);
      if (start < begin * inner || start >= end * inner) continue;
      T* row = out.as<T>() + start;
      const T* update = updates.as<T>() + i * inner;
      for (int64_t k = 0; k < inner; ++k) row[k] = static_cast<T>(row[k] + update[k]);
    }
  });
}

void index_add(const KernelCall& call) {
  with_element_type(call.out().dtype, [&]<class T>() {
    if constexpr (is_half<T>) {
      run_widened(call, add_at_positions<float>);
    } else if constexpr (std::is_floating_point_v<T>) {
      add_at_positions<T>(call);
    } else if constexpr (!std::is_same_v<T, bool>) {
      add_at_positions<std::make_unsigned_t<T>>(call);
    }
  });
}

constexpr Kernel gathering_table[] = {{"GatherV2", take}, {"IndexAdd", index_add}};

}  // namespace

std::span<const Kernel> gathering_kernels() { return gathering_table; }

}  // namespace reel::detail::host
