#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

template <class T>
void adam(const KernelCall& call) {
  const auto [beta1, beta2] = call.attributes.as<AdamAttributes>();
  const Dense weight(call.in(0));
  const Dense m(call.in(1));
  const Dense v(call.in(2));
  const Dense gradient(call.in(3));
  const AdamUpdate<T> update{.weight = weight.as<T>(),
                             .m = m.as<T>(),
                             .v = v.as<T>(),
                             .gradient = gradient.as<T>(),
                             .new_weight = call.out(0).as<T>(),
                             .new_m = call.out(1).as<T>(),
                             .new_v = call.out(2).as<T>(),
                             .beta1 = static_cast<T>(beta1),
                             .beta2 = static_cast<T>(beta2),
                             .rate = *call.in(4).as<T>(),
                             .epsilon = *call.in(5).as<T>(),
                             .kept = call.inputs.size() > 6 ? *call.in(6).as<T>() : 1};
  parallel_for(call.out().size, grain_for(4),
               [&](int64_t begin, int64_t end) { loops<T>().adam(update, begin, end); });
}

constexpr Kernel optimizer_table[] = {
    {Opcode::adam_step, by_float_type<adam<float>, adam<double>>}};

}  // namespace

std::span<const Kernel> optimizer_kernels() { return optimizer_table; }

}  // namespace reel::detail::host
