// Running sums and products, kept in 64 bits.
#include <algorithm>
#include <array>
#include <functional>

#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

// Each result is `running` before or after `running = step(running, position)`.
template <class T, class Step>
void scan_along_axis(const KernelCall& call, T first, const Step& step) {
  const ScanAttributes scan = call.attributes.as<ScanAttributes>();
  const Array& out = call.out();
  const int axis = checked_axis(scan.axis, out.rank());
  const int64_t length = out.shape[axis];
  const int64_t inner = out.strides[axis];
  const Temporary results(dtype_of<T>, out.shape);
  parallel_for(out.size / length, grain_for(length), [&](int64_t begin, int64_t end) {
    // Neighbouring lines advance together, so that memory is read in order.
    constexpr int64_t band = 256;
    std::array<T, band> running;
    while (begin < end) {
      const int64_t lines = std::min({band, inner - begin % inner, end - begin});
      const int64_t start = begin / inner * length * inner + begin % inner;
      std::fill_n(running.begin(), lines, first);
      for (int64_t i = 0; i < length; ++i) {
        const int64_t at = start + (scan.reverse ? length - 1 - i : i) * inner;
        for (int64_t line = 0; line < lines; ++line) {
          const T next = step(running[line], at + line);
          results.as<T>()[at + line] = scan.exclusive ? running[line] : next;
          running[line] = next;
        }
      }
      begin += lines;
    }
  });
  copy(results, out);
}

template <class T, class Combine>
void accumulate_as(const KernelCall& call, T first) {
  const Temporary x(dtype_of<T>, call.in(0));
  scan_along_axis(call, first,
                  [&](T running, int64_t at) { return Combine()(running, x.as<T>()[at]); });
}

template <class Combine, int first>
void accumulate(const KernelCall& call) {
  if (is_floating(call.out().dtype)) return accumulate_as<double, Combine>(call, first);
  accumulate_as<int64_t, Combine>(call, first);
}

void linear_recurrence(const KernelCall& call) {
  const Temporary a(float64, call.in(0));
  const Temporary b(float64, call.in(1));
  scan_along_axis(call, 0.0, [&](double running, int64_t at) {
    return a.as<double>()[at] * running + b.as<double>()[at];
  });
}

constexpr Kernel scan_table[] = {
    {Opcode::cumsum, accumulate<std::plus<>, 0>},
    {Opcode::cumprod, accumulate<std::multiplies<>, 1>},
    {Opcode::recurrence, linear_recurrence},
};

}  // namespace

std::span<const Kernel> scan_kernels() { return scan_table; }

}  // namespace reel::detail::host
