// A kernel is a plain struct whose call operator runs on each thread.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include <reel/error.hpp>

#include "chain.hpp"
#include "device/functions.hpp"
#include "device/lanes.hpp"
#include "gpu.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {

static_assert(static_cast<int>(Type::float64) == static_cast<int>(float64));

#if defined(__CUDACC__)
template <class Body>
REEL_KERNEL void run_body(const __grid_constant__ Body body) {
  let_next_kernel_start();
  if constexpr (requires { body.warm_up(); }) {
    body.warm_up();
  }
  await_earlier_kernels();
  body();
}

template <class Body>
const void* entry_of() {
  return reinterpret_cast<const void*>(&run_body<Body>);
}
#endif

// A body that has barriers or shuffles says so by a member `cooperates`. One with a member
// `warm_up` may prefetch there.
template <class Body>
void launch(Whole blocks, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body>);
  launch_blocks(entry_of<Body>(), blocks, &body);
}

REEL_DEVICE bool has_fault(const Fault* fault) {
  return fault != nullptr && fault->kind != Fault::none;
}

template <class Item>
struct EachItem {
  REEL_DEVICE void operator()() const {
    if (has_fault(unless)) {
      return;
    }
    for (Whole i = first_item(); i < count; i += item_step()) {
      item(i);
    }
  }

  Whole count;
  Item item;
  const Fault* unless;
};

// Calls `item(i)` for each i below `count`, in any order. An update does not, after a fault.
template <class Item>
void launch_items(Whole count, const Item& item) {
  launch(ceil_div(count, block_threads), EachItem<Item>{count, item, fault_to_heed()});
}

inline Elements elements_in(const Array& array) {
  if (array.device != Gpu::current().device) {
    throw Error("a kernel was given memory of another device; this is a fault in reel");
  }
  return {array.data, static_cast<Type>(array.dtype)};
}

template <class C>
Reals<C> reals_in(const Array& array) {
  return {elements_in(array)};
}

template <class T>
T* typed(const Array& array) {
  return static_cast<T*>(elements_in(array).data);
}

// Room for `count` values of a plain type.
template <class T>
Temporary room_for(Whole count) {
  return {uint8, {static_cast<std::int64_t>(count * sizeof(T))}};
}

// Calls `work.operator()<C>()` with the type that `dtype` is computed in.
template <class Work>
void with_computed_type(DType dtype, const Work& work) {
  if (dtype == float64) {
    return work.template operator()<double>();
  }
  if (dtype == uint64) {
    return work.template operator()<Unsigned>();
  }
  if (is_integer(dtype)) {
    return work.template operator()<Whole>();
  }
  work.template operator()<float>();
}

// Calls `work.operator()<type>()` for a type that is computed in float32.
template <class Work>
void with_float_type(DType dtype, const Work& work) {
  switch (dtype) {
    case float16: return work.template operator()<Type::float16>();
    case bfloat16: return work.template operator()<Type::bfloat16>();
    default: return work.template operator()<Type::float32>();
  }
}

// The same for any floating-point type.
template <class Work>
void with_real_type(DType dtype, const Work& work) {
  dtype == float64 ? work.template operator()<Type::float64>() : with_float_type(dtype, work);
}

struct alignas(widest_load) WidestWord {
  std::uint64_t halves[2];
};

// Calls `work.operator()<Word>()` with an unsigned integer as wide as an element.
template <class Work>
void with_word_of(DType dtype, const Work& work) {
  switch (item_size(dtype)) {
    case 1: return work.template operator()<std::uint8_t>();
    case 2: return work.template operator()<std::uint16_t>();
    case 4: return work.template operator()<std::uint32_t>();
    default: return work.template operator()<std::uint64_t>();
  }
}

// A kernel for all floating-point types, by that of output 0.
template <void (*in_float)(const KernelCall&), void (*in_double)(const KernelCall&)>
void by_real_type(const KernelCall& call) {
  (call.out().dtype == float64 ? in_double : in_float)(call);
}

// An input that is either on the GPU, or a scalar on the host that travels with the launch.
template <class C>
struct Operand {
  Operand() = default;
  explicit Operand(C number) : value(number) {}
  explicit Operand(const Array& array) {
    if (array.device != cpu()) {
      elements = elements_in(array);
      return;
    }
    with_element_type(array.dtype, [&]<class T>() { value = convert<Host>(*array.as<T>()); });
  }

  REEL_DEVICE C operator[](Whole i) const {
    return elements.data == nullptr ? value : elements.template get<C>(i);
  }

  using Host = std::conditional_t<is_real<C>, C, std::uint64_t>;
  Elements elements{};
  C value = 0;
};

REEL_DEVICE void report(Fault* fault, Fault::Kind kind, Whole value = 0, Whole limit = 0) {
  if (!claim(&fault->kind, kind)) {
    return;
  }
  fault->value = value;
  fault->limit = limit;
  *fault->news = 1;
}

}  // namespace reel::detail::gpu
