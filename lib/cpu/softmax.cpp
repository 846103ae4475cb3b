#include <cmath>

#include "base/fail.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

constexpr int64_t work_per_exponential = 8;

template <class T, auto loop>
void over_rows(const KernelCall& call) {
  const Dense x(call.in(0));
  const int64_t columns = call.out().shape[-1];
  const auto one_row = loops<T>().*loop;
  parallel_for(call.out().size / columns, grain_for(columns * work_per_exponential),
               [&](int64_t begin, int64_t end) {
                 for (int64_t at = begin * columns; at < end * columns; at += columns) {
                   one_row(x.as<T>() + at, columns, call.out().as<T>() + at);
                 }
               });
}

template <class T>
void softmax(const KernelCall& call) {
  over_rows<T, &TypedLoops<T>::softmax>(call);
}

template <class T>
void log_softmax(const KernelCall& call) {
  over_rows<T, &TypedLoops<T>::log_softmax>(call);
}

template <class T>
void softmax_grad(const KernelCall& call) {
  const Dense y(call.in(0));
  const Dense dy(call.in(1));
  const int64_t columns = call.out().shape[-1];
  parallel_for(call.out().size / columns, grain_for(2 * columns + 32),
               [&](int64_t begin, int64_t end) {
                 for (int64_t at = begin * columns; at < end * columns; at += columns) {
                   loops<T>().softmax_grad(y.as<T>() + at, dy.as<T>() + at, columns, 1,
                                           call.out().as<T>() + at);
                 }
               });
}

template <class T>
void sparse_cross_entropy(const KernelCall& call) {
  const Dense logits(call.in(0));
  const Temporary labels(int64, call.in(1));
  T* gradients = call.out(1).as<T>();
  const int64_t classes = call.in(0).shape[-1];
  parallel_for(
      labels.size, grain_for(classes * work_per_exponential), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t label = labels.as<int64_t>()[row];
          if (label < 0 || label >= classes) {
            fail("label {} (at position {}) is not one of the {} classes", label, row, classes);
          }
          const T* x = logits.as<T>() + row * classes;
          const auto [largest, sum] = loops<T>().softmax(x, classes, gradients + row * classes);
          call.out(0).as<T>()[row] = std::log(sum) - (x[label] - largest);
        }
        // Apart, so that it does not wait for each row's stores.
        for (int64_t row = begin; row < end; ++row) {
          gradients[row * classes + labels.as<int64_t>()[row]] -= 1;
        }
      });
}

constexpr Kernel softmax_table[] = {
    {Opcode::softmax, by_float_type<softmax<float>, softmax<double>>},
    {Opcode::softmax_grad, by_float_type<softmax_grad<float>, softmax_grad<double>>},
    {Opcode::log_softmax, by_float_type<log_softmax<float>, log_softmax<double>>},
    {Opcode::sparse_cross_entropy,
     by_float_type<sparse_cross_entropy<float>, sparse_cross_entropy<double>>},
};

}  // namespace

std::span<const Kernel> softmax_kernels() { return softmax_table; }

}  // namespace reel::detail::host
