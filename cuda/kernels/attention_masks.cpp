// Masks for those who work on attention's scores without knowing of any.
#include "attention.hpp"
#include "device/heads.hpp"
#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {

struct BiasFromMask {
  // float16's lowest. Engines round the largest score apart from the others, so with one far
  // lower the error alone could overflow an exponential.
  static constexpr float hidden = -65504;

  REEL_DEVICE void operator()(Whole number, const Team& team) const {
    const HeadRow row = mask.row(number);
    Whole first = INT64_MAX;
    for (Whole k = team.member; k < keys; k += team.size) {
      const bool is_seen = k < mask.depth && mask.elements.as<bool>()[mask.at(row, k)];
      bias.set(number * keys + k, is_seen ? 0 : hidden);
      first = is_seen ? smaller(first, k) : first;
    }
    first = team.joined(first, [](Whole a, Whole b) { return smaller(a, b); });
    if (team.member == 0) {
      first_seen[number] = first;
    }
  }

  Heads mask;
  Reals<float> bias;
  Whole keys;
  Whole* first_seen;
};

struct ClearIfBlind {
  REEL_DEVICE void operator()(Whole number) const {
    const HeadRow row = y.row(number);
    const Whole first = first_seen.elements.as<Whole>()[first_seen.at(row, 0)];
    if (first <= (causal ? row.position : INT64_MAX - 1)) {
      return;
    }
    log_sums[number] = 0;
    for (Whole k = 0; k < y.depth; ++k) {
      y.elements.set_real(y.at(row, k), 0.F);
    }
  }

  Heads y;
  Heads first_seen;
  float* log_sums;
  bool causal;
};

}  // namespace

void bias_from_mask(const Array& mask, const Array& bias, const Array& first_seen) {
  launch_rows(
      first_seen.size, mask.shape[3],
      BiasFromMask{Heads(mask), reals_in<float>(bias), bias.shape[3], typed<Whole>(first_seen)});
}

void clear_blind_queries(const AttentionCall& call, const Array& first_seen) {
  const Shape& rows = call.log_sums.shape;
  const Array repeated = view_of(first_seen, rows, {broadcast_strides(first_seen, rows)});
  launch_items(rows.size(), ClearIfBlind{Heads(call.y), Heads(repeated),
                                         typed<float>(call.log_sums), call.how.causal});
}

}  // namespace reel::detail::gpu
