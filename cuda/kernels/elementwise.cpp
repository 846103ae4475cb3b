// Elementwise primitives: one kernel for any op and layout, and one with vector loads for each
// common op. Large inputs that neither suits get a chain.
#include "device/layout.hpp"

namespace reel::detail::gpu {
namespace {

template <class C>
REEL_DEVICE C real_result(Opcode opcode, C a, C b, C c) {
  switch (opcode) {
#define REEL_CASE(name, count, result) \
  case Opcode::name: return op::name##_fn::of(a, b, c);
    REEL_REAL_OPS(REEL_CASE)
#undef REEL_CASE
    default: return a;
  }
}

// In 64 bits, which the store cuts down. Unsigned arithmetic wraps, so it stands in for signed.
template <class C>
struct IntegerOps {
  REEL_DEVICE Unsigned result(Opcode opcode, C a, C b, C c) const {
    const auto x = static_cast<Unsigned>(a);
    const auto y = static_cast<Unsigned>(b);
    const C shift = smaller<C>(larger<C>(b, 0), bits - 1);
    switch (opcode) {
      case Opcode::add: return x + y;
      case Opcode::subtract: return x - y;
      case Opcode::multiply: return x * y;
      case Opcode::square: return x * x;
      case Opcode::negative: return 0 - x;
      case Opcode::abs: return is_negative(a) ? 0 - x : x;
      case Opcode::sign: return is_negative(a) ? ~Unsigned{0} : static_cast<Unsigned>(a != 0);
      case Opcode::relu: return is_negative(a) ? 0 : x;
      case Opcode::maximum: return larger(a, b);
      case Opcode::minimum: return smaller(a, b);
      case Opcode::floor_divide: return quotient(a, b);
      case Opcode::mod: return x - quotient(a, b) * y;
      case Opcode::pow: return power(x, b);
      case Opcode::bitwise_and: return x & y;
      case Opcode::bitwise_or: return x | y;
      case Opcode::bitwise_xor: return x ^ y;
      case Opcode::invert: return ~x;
      case Opcode::left_shift: return x << shift;
      case Opcode::right_shift: return a >> shift;
      case Opcode::equal: return op::equal_fn::of(a, b);
      case Opcode::not_equal: return op::not_equal_fn::of(a, b);
      case Opcode::less: return op::less_fn::of(a, b);
      case Opcode::less_equal: return op::less_equal_fn::of(a, b);
      case Opcode::greater: return op::greater_fn::of(a, b);
      case Opcode::greater_equal: return op::greater_equal_fn::of(a, b);
      default: return op::select_fn::of(a, b, c);
    }
  }

  static REEL_DEVICE bool is_negative(C value) {
    return std::is_signed_v<C> && static_cast<Whole>(value) < 0;
  }

  REEL_DEVICE Unsigned quotient(C a, C b) const {
    if (b == 0) {
      report(fault, Fault::divisor);
      return 0;
    }
    // The lowest value has no quotient by -1.
    if (is_negative(b) && b + 1 == 0) {
      return 0 - static_cast<Unsigned>(a);
    }
    return a / b - (a % b != 0 && is_negative(a) != is_negative(b) ? 1 : 0);
  }

  REEL_DEVICE Unsigned power(Unsigned base, C exponent) const {
    if (is_negative(exponent)) {
      report(fault, Fault::exponent, static_cast<Whole>(exponent));
    }
    Unsigned product = 1;
    for (; exponent > 0; exponent /= 2, base *= base) {
      product *= exponent % 2 != 0 ? base : 1;
    }
    return product;
  }

  int bits;
  Fault* fault;
};

template <class C>
struct AnyElementwise {
  REEL_DEVICE void operator()(Whole i) const {
    Whole at[4];
    layout.locate(i, at);
    if constexpr (is_real<C>) {
      out.set_real(at[3], real_result(opcode, in[0][at[0]], in[1][at[1]], in[2][at[2]]));
    } else {
      out.set(at[3],
              IntegerOps<C>{bits, fault}.result(opcode, in[0][at[0]], in[1][at[1]], in[2][at[2]]));
    }
  }

  Layout<4> layout;
  Operand<C> in[3];
  Elements out;
  Opcode opcode;
  int bits;
  Fault* fault;
};

// Each input is dense, one row that repeats, or one number.
struct PackedOperands {
  Operand<float> in[3];
  Whole periods[3];  // in packs; 0 for one number
  Whole packs;
  void* out;
};

template <class Op, Type type>
struct PackedElementwise : PackedOperands {
  REEL_DEVICE void operator()(Whole i) const {
    using Items = Pack<type, 4>;
    Lanes<float, 4> values[3] = {};
    for (int k = 0; k < Op::inputs; ++k) {
      values[k] = periods[k] == 0 ? lanes_of<4>([&](int) { return in[k][0]; })
                                  : Items::at(in[k].elements.data,
                                              4 * (periods[k] == packs ? i : i % periods[k]))
                                        .unpacked();
    }
    Items::store(out, 4 * i, lanes_of<4>([&](int j) {
                   return Op::of(values[0][j], values[1][j], values[2][j]);
                 }));
  }
};

// False if the layouts do not allow it.
bool find_packs(const Layout<4>& layout, std::span<const Array* const> inputs, const Array& out,
                PackedOperands& found) {
  const auto fits_packs = [&](const Array& array) {
    return reinterpret_cast<std::uintptr_t>(array.data) % (4 * item_size(out.dtype)) == 0;
  };
  const auto& [columns, along] = layout.axes[0];
  if (layout.rank < 1 || layout.rank > 2 || columns % 4 != 0 || !fits_packs(out)) {
    return false;
  }
  found.packs = out.size / 4;
  found.out = elements_in(out).data;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Whole down = layout.rank == 1 ? 0 : layout.axes[1].strides[k];
    const bool is_number = along[k] == 0 && down == 0;
    if (!is_number &&
        (along[k] != 1 || (down != 0 && down != columns) || !fits_packs(*inputs[k]))) {
      return false;
    }
    found.in[k] = Operand<float>(*inputs[k]);
    found.periods[k] = is_number ? 0 : down == 0 ? columns / 4 : found.packs;
  }
  return true;
}

template <class Op>
void launch_packed(DType dtype, const PackedOperands& operands) {
  with_float_type(dtype, [&]<Type type>() {
    launch_items(operands.packs, PackedElementwise<Op, type>{operands});
  });
}

using PackedLauncher = void (*)(DType, const PackedOperands&);

void compute_elementwise(Opcode opcode, PackedLauncher packed, std::span<const Array* const> inputs,
                         const Array& out) {
  std::array<Dims, 4> strides;
  for (std::size_t k = 0; k < 3; ++k) {
    strides[k] = k < inputs.size() ? broadcast_strides(*inputs[k], out.shape) : Dims(out.rank());
  }
  strides[3] = out.strides;
  const DType dtype = inputs.back()->dtype;
  const bool may_fail =
      opcode == Opcode::floor_divide || opcode == Opcode::mod || opcode == Opcode::pow;
  for_each_layout<4>(out.shape, strides, [&](const Layout<4>& layout) {
    PackedOperands operands{};
    const bool has_packs = packed != nullptr && computed_as(dtype) == float32 &&
                           find_packs(layout, inputs, out, operands);
    // A chain has wider loads for 16-bit types, and takes any layout.
    if ((!has_packs || dtype != float32) && layout.size == out.size &&
        run_as_chain(opcode, inputs, std::array{&out})) {
      return;
    }
    if (has_packs) {
      return packed(dtype, operands);
    }
    with_computed_type(dtype, [&]<class C>() {
      AnyElementwise<C> any{layout,
                            {},
                            elements_in(out),
                            opcode,
                            static_cast<int>(8 * item_size(dtype)),
                            may_fail && !is_real<C> ? fault_to_report() : nullptr};
      for (std::size_t k = 0; k < inputs.size(); ++k) {
        any.in[k] = Operand<C>(*inputs[k]);
      }
      launch_items(layout.size, any);
    });
  });
}

template <Opcode opcode, PackedLauncher packed = nullptr>
constexpr Kernel elementwise() {
  return {.opcode = opcode,
          .run =
              [](const KernelCall& call) {
                compute_elementwise(opcode, packed, call.inputs, call.out());
              },
          .host_scalars = input_bit(0) | input_bit(1) | input_bit(2)};
}

#define REEL_COMMON(name, count, result) elementwise<Opcode::name, launch_packed<op::name##_fn>>(),
#define REEL_OTHER(name, count, result) elementwise<Opcode::name>(),

constexpr Kernel elementwise_table[] = {elementwise<Opcode::left_shift>(),
                                        elementwise<Opcode::right_shift>(),
                                        REEL_COMMON_OPS(REEL_COMMON) REEL_OTHER_OPS(REEL_OTHER)};

}  // namespace

#undef REEL_COMMON
#undef REEL_OTHER

std::span<const Kernel> elementwise_kernels() { return elementwise_table; }

}  // namespace reel::detail::gpu
