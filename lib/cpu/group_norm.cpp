// Group normalization: a batch norm's passes over each item, with the channels' statistics joined
// by group.
#include <cmath>

#include <reel/runtime.hpp>

#include "cpu/channel_blocks.hpp"

namespace reel::detail::host {
namespace {

// One item of a batch, with the statistics of each channel's group.
template <class T>
class GroupedItem {
 public:
  GroupedItem(const KernelCall& call, const T* x)
      : blocks(call.in(0).size / call.in(0).shape[0], call.in(0).shape[-1]),
        mean(blocks.channels),
        inverse(blocks.channels),
        width_(blocks.channels / call.attributes.as<GroupNormAttributes>().groups) {
    const Scratch<double> centres(blocks.channels);
    const Scratch<double> squares(blocks.channels);
    blocks.find_moments(x, centres.data(), squares.data());
    const auto rows = static_cast<double>(blocks.rows);
    const double epsilon = call.attributes.as<GroupNormAttributes>().epsilon;
    for (int64_t first = 0; first < blocks.channels; first += width_) {
      const double centre = per_element(first, [&](int64_t c) { return centres[c] * rows; });
      const double variance = per_element(first, [&](int64_t c) {
        return squares[c] + (centres[c] - centre) * (centres[c] - centre) * rows;
      });
      std::fill_n(&mean[first], width_, static_cast<T>(centre));
      std::fill_n(&inverse[first], width_, 1 / std::sqrt(variance + epsilon));
    }
  }

  // The sum of `term(channel)` over the group that starts at `first`, over its number of elements.
  template <class Term>
  double per_element(int64_t first, const Term& term) const {
    double sum = 0;
    for (int64_t c = first; c < first + width_; ++c) sum += term(c);
    return sum / static_cast<double>(width_ * blocks.rows);
  }

  int64_t width() const { return width_; }

  ChannelBlocks<T> blocks;
  Scratch<T> mean;
  Scratch<double> inverse;  // of the deviation

 private:
  int64_t width_;  // of a group
};

// Calls `visit(item, position of its first element)`. Threads share out the items if there are
// enough, and else the blocks of each.
template <class Visit>
void for_each_item(const Array& x, const Visit& visit) {
  const int64_t items = x.size == 0 ? 0 : x.shape[0];
  const int64_t size = x.size / std::max<int64_t>(items, 1);
  const auto visit_all = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) visit(item, item * size);
  };
  items < 2 * thread_count() ? visit_all(0, items)
                             : parallel_for(items, grain_for(3 * size), visit_all);
}

template <class T>
void group_norm(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense scale(call.in(1));
  const Dense offset(call.in(2));
  const int64_t channels = call.in(0).shape[-1];
  for_each_item(call.in(0), [&](int64_t /*item*/, int64_t start) {
    const GroupedItem<T> own(call, x.as<T>() + start);
    const Scratch<T> factor(channels);
    for (int64_t c = 0; c < channels; ++c) {
      factor[c] = static_cast<T>(scale.as<T>()[c] * own.inverse[c]);
    }
    own.blocks.for_each([&](int64_t block, int64_t at) {
      loops<T>().normalize({x.as<T>() + start + at, own.mean.data(), factor.data(), offset.as<T>(),
                            call.out().as<T>() + start + at, own.blocks.rows_in(block), channels},
                           nullptr, nullptr);
    });
  });
}

template <class T>
void group_norm_grad(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const Dense given_scale(call.in(2));
  const T* scale = given_scale.as<T>();
  const int64_t channels = call.in(0).shape[-1];
  const int64_t items = call.in(0).size == 0 ? 0 : call.in(0).shape[0];
  const Scratch<T> d_scale(items * channels);
  const Scratch<T> d_offset(items * channels);
  for_each_item(call.in(0), [&](int64_t item, int64_t start) {
    const GroupedItem<T> own(call, x.as<T>() + start);
    const Scratch<double> sum(channels);
    const Scratch<double> dot(channels);
    own.blocks.find_gradient_moments(x.as<T>() + start, dy.as<T>() + start, own.mean.data(),
                                     sum.data(), dot.data());
    // dx = dy gain + (x - mean) slope + shift
    const Scratch<T> gain(channels);
    const Scratch<T> slope(channels);
    const Scratch<T> shift(channels);
    for (int64_t first = 0; first < channels; first += own.width()) {
      const double inverse = own.inverse[first];
      const double along = own.per_element(first, [&](int64_t c) { return scale[c] * dot[c]; });
      const double common = own.per_element(first, [&](int64_t c) { return scale[c] * sum[c]; });
      for (int64_t c = first; c < first + own.width(); ++c) {
        d_scale[item * channels + c] = static_cast<T>(dot[c] * inverse);
        d_offset[item * channels + c] = static_cast<T>(sum[c]);
        gain[c] = static_cast<T>(scale[c] * inverse);
        slope[c] = static_cast<T>(-inverse * inverse * inverse * along);
        shift[c] = static_cast<T>(-inverse * common);
      }
    }
    own.blocks.for_each([&](int64_t block, int64_t at) {
      loops<T>().normalize({x.as<T>() + start + at, own.mean.data(), slope.data(), shift.data(),
                            call.out().as<T>() + start + at, own.blocks.rows_in(block), channels},
                           dy.as<T>() + start + at, gain.data());
    });
  });
  sum_rows(dtype_of<T>, d_scale.data(), items, channels, call.out(1).data);
  sum_rows(dtype_of<T>, d_offset.data(), items, channels, call.out(2).data);
}

constexpr Kernel group_norm_table[] = {
    {Opcode::group_norm, by_float_type<group_norm<float>, group_norm<double>>},
    {Opcode::group_norm_grad, by_float_type<group_norm_grad<float>, group_norm_grad<double>>},
};

}  // namespace

std::span<const Kernel> group_norm_kernels() { return group_norm_table; }

}  // namespace reel::detail::host
