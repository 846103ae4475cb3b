// The host's samplers, so both give the same streams.
#include "core/samplers.hpp"
#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {

// The key is read on the GPU, so that a captured graph draws anew at each launch.
struct KeyWords {
  explicit KeyWords(const Array& array)
      : words(typed<std::uint64_t>(array)), stride(array.strides[0]), count(array.size) {}

  REEL_DEVICE DrawKey key() const { return {words, stride, count}; }

  const std::uint64_t* words;
  Whole stride;
  Whole count;
};

enum class Sampler : std::uint8_t { uniform, normal, truncated_normal };

template <class C, Sampler sampler>
struct DrawBlocks {
  REEL_DEVICE void operator()(Whole block) const {
    const DrawKey key = words.key();
    const Draws<C> values = sampler == Sampler::uniform  ? uniform_draws<C>(key, block)
                            : sampler == Sampler::normal ? normal_draws<C>(key, block)
                                                         : truncated_normal_draws<C>(key, block);
    for (int k = 0; k < per_block; ++k) {
      if (block * per_block + k < size) {
        out.set(block * per_block + k, values[k]);
      }
    }
  }

  static constexpr int per_block = std::tuple_size_v<Draws<C>>;
  KeyWords words;
  Reals<C> out;
  Whole size;
};

struct DrawIntegers {
  REEL_DEVICE void operator()(Whole i) const { out[i] = integer_below(words.key(), i, range[0]); }

  KeyWords words;
  Operand<Unsigned> range;
  Unsigned* out;
};

template <class T>
struct DrawRemainders {
  REEL_DEVICE void operator()(Whole i) const {
    if (low[0] >= high[0]) {
      return report(fault, Fault::bounds);
    }
    out[i] = remainder_draw<T>(words.key(), i, static_cast<T>(low[0]), static_cast<T>(high[0]));
  }

  KeyWords words;
  Operand<Whole> low;
  Operand<Whole> high;
  T* out;
  Fault* fault;
};

struct DrawGamma {
  REEL_DEVICE void operator()(Whole i) const {
    out[i] = gamma_sample(words.key(), i, concentrations[i]);
  }

  KeyWords words;
  const double* concentrations;
  double* out;
};

template <class C, Sampler sampler>
void draw_reals(const KernelCall& call) {
  const DrawBlocks<C, sampler> draw{KeyWords(call.in(0)), reals_in<C>(call.out()), call.out().size};
  launch_items(ceil_div(draw.size, draw.per_block), draw);
}

void draw_integers(const KernelCall& call) {
  launch_items(call.out().size, DrawIntegers{KeyWords(call.in(0)), Operand<Unsigned>(call.in(2)),
                                             typed<Unsigned>(call.out())});
}

void draw_remainders(const KernelCall& call) {
  const auto in_type = [&]<class T>(T /*type*/) {
    launch_items(
        call.out().size,
        DrawRemainders<T>{KeyWords(call.in(0)), Operand<Whole>(call.in(2)),
                          Operand<Whole>(call.in(3)), typed<T>(call.out()), fault_to_report()});
  };
  call.out().dtype == int32 ? in_type(std::int32_t{0}) : in_type(std::int64_t{0});
}

void draw_gamma(const KernelCall& call) {
  const Dense concentrations(call.in(1));
  launch_items(call.out().size, DrawGamma{KeyWords(call.in(0)), typed<double>(concentrations),
                                          typed<double>(call.out())});
}

template <Sampler sampler>
constexpr Kernel sampler_kernel(Opcode opcode) {
  return {.opcode = opcode,
          .run = by_real_type<draw_reals<float, sampler>, draw_reals<double, sampler>>,
          .host_inputs = input_bit(1)};
}

constexpr Kernel random_table[] = {
    sampler_kernel<Sampler::uniform>(Opcode::uniform),
    sampler_kernel<Sampler::normal>(Opcode::normal),
    sampler_kernel<Sampler::truncated_normal>(Opcode::truncated_normal),
    {.opcode = Opcode::uniform_int,
     .run = draw_integers,
     .host_inputs = input_bit(1),
     .host_scalars = input_bit(2) | input_bit(3)},
    {.opcode = Opcode::remainders,
     .run = draw_remainders,
     .host_inputs = input_bit(1),
     .host_scalars = input_bit(2) | input_bit(3)},
    {Opcode::gamma, draw_gamma},
};

}  // namespace

std::span<const Kernel> random_kernels() { return random_table; }

}  // namespace reel::detail::gpu
