// Attention's work between its products, on a band of scores that lies in memory.
#include "attention.hpp"
#include "core/samplers.hpp"
#include "device/layout.hpp"
#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {

// The length is read on the GPU, so that a captured graph follows it.
struct KeysInRange {
  explicit KeysInRange(const AttentionArrays& all)
      : length(all.length != nullptr ? typed<std::int64_t>(*all.length) : nullptr),
        queries(all.queries),
        keys(all.keys),
        causal(all.how.causal) {}

  REEL_DEVICE Whole seen_by(Whole query) const {
    return KeyRange(queries, keys, causal, length).seen_by(query);
  }

  const std::int64_t* length;
  Whole queries;
  Whole keys;
  bool causal;
};

struct MaskFromLength {
  REEL_DEVICE void operator()(Whole i) const {
    mask[i] = i % range.keys < range.seen_by(i / range.keys);
  }

  KeysInRange range;
  bool* mask;
};

// Turns a row of products into weights, and for the gradient a row of `slopes`, which are those of
// the weights, into those of the scores. A member of the team keeps to its own columns.
template <class C>
struct WeighRows {
  REEL_DEVICE void operator()(Whole number, const Team& team) const {
    Whole at[4];  // in the scores, the mask, the bias and dy
    rows.locate(number, at);
    const Whole row = at[0] / range.keys;
    const C log_sum = soften(row, at, team);
    if (log_sums != nullptr && team.member == 0) {
      log_sums[first_row + row] = static_cast<float>(log_sum);
    }
    if (slopes != nullptr) {
      differentiate(row, at, team);
    }
    for (Whole k = team.member; key_words != nullptr && k < range.keys; k += team.size) {
      scores[at[0] + k] *= dropout_factor(row, k);
    }
  }

  REEL_DEVICE C soften(Whole row, const Whole (&at)[4], const Team& team) const {
    C* own = scores + at[0];
    const Whole count = range.seen_by(first_query + row % band_queries);
    C largest = -INFINITY;
    int seen = 0;
    for (Whole k = team.member; k < range.keys; k += team.size) {
      const C term = bias != nullptr ? bias[at[2] + k * steps[2]] : 0;
      const bool is_seen =
          k < count && term != -INFINITY && (mask == nullptr || mask[at[1] + k * steps[1]]);
      own[k] = is_seen ? own[k] * scale + term : -INFINITY;
      largest = larger(largest, own[k]);
      seen = is_seen ? 1 : seen;
    }
    largest = team.joined(largest, [](C a, C b) { return larger(a, b); });
    const bool sees_any = team.sum(seen) != 0;
    C sum = 0;
    for (Whole k = team.member; k < range.keys; k += team.size) {
      sum += exp(own[k] - largest);
    }
    sum = team.sum(sum);
    for (Whole k = team.member; k < range.keys; k += team.size) {
      own[k] = sees_any && k < count ? exp(own[k] - largest) / sum : 0;
    }
    return sees_any ? largest + log(sum) : 0;
  }

  // A weight of zero leaves its term out. If keys can be hidden, so does a result with no gradient.
  REEL_DEVICE void differentiate(Whole row, const Whole (&at)[4], const Team& team) const {
    C* weights = scores + at[0];
    C* own = slopes + at[0];
    int used = hides_keys ? 0 : 1;
    for (Whole k = team.member; hides_keys && k < width; k += team.size) {
      used = dy[at[3] + k * steps[3]] != 0 ? 1 : used;
    }
    const bool is_used = team.sum(used) != 0;
    C dot = 0;
    for (Whole k = team.member; k < range.keys; k += team.size) {
      weights[k] = is_used ? weights[k] : 0;
      own[k] = weights[k] == 0 ? 0 : own[k] * dropout_factor(row, k);
      dot += weights[k] * own[k];
    }
    dot = team.sum(dot);
    for (Whole k = team.member; k < range.keys; k += team.size) {
      const C slope = weights[k] == 0 ? 0 : (own[k] - dot) * weights[k];
      own[k] = slope * scale;
      if (bias_slopes != nullptr) {
        bias_slopes[at[0] + k] = slope;
      }
    }
  }

  // From the draws of random::uniform for all the scores.
  REEL_DEVICE C dropout_factor(Whole row, Whole k) const {
    if (key_words == nullptr) {
      return 1;
    }
    const Whole i = (first_row + row) * range.keys + k;
    const Draws<float> draws = uniform_draws<float>({key_words, key_stride, key_count}, i / 4);
    const float draw =
        i % 4 < 2 ? (i % 2 == 0 ? draws[0] : draws[1]) : (i % 2 == 0 ? draws[2] : draws[3]);
    return draw >= static_cast<float>(dropout) ? static_cast<C>(1 / (1 - dropout)) : 0;
  }

  KeysInRange range;
  Whole first_query;
  Whole band_queries;
  Whole first_row;
  C scale;
  double dropout;
  bool hides_keys;
  C* scores;
  Layout<4> rows{};
  Whole steps[4] = {};  // between columns
  const bool* mask = nullptr;
  const C* bias = nullptr;
  const std::uint64_t* key_words = nullptr;
  Whole key_stride = 0;
  Whole key_count = 0;
  float* log_sums = nullptr;
  const C* dy = nullptr;
  Whole width = 0;
  C* slopes = nullptr;
  C* bias_slopes = nullptr;
};

// Adds the gradients of a band's scores to that of a bias, which may have one row or one column.
template <class C>
struct AddToBias {
  REEL_DEVICE void operator()(Whole i) const {
    Whole at[2];
    layout.locate(i, at);
    C sum = 0;
    for (Whole row = 0; row < summed_rows; ++row) {
      for (Whole k = 0; k < summed_columns; ++k) {
        sum += slopes[at[0] + row * keys + k];
      }
    }
    d_bias[at[1]] += sum;
  }

  Layout<2> layout;
  const C* slopes;
  C* d_bias;
  Whole keys;
  Whole summed_rows;
  Whole summed_columns;
};

template <class C>
void add_to_bias(const Array& slopes, const Array& d_bias) {
  for_each_layout<2>(d_bias.shape, {slopes.strides, d_bias.strides}, [&](const Layout<2>& layout) {
    launch_items(layout.size, AddToBias<C>{layout, typed<C>(slopes), typed<C>(d_bias),
                                           slopes.shape[-1], slopes.shape[-2] / d_bias.shape[-2],
                                           slopes.shape[-1] / d_bias.shape[-1]});
  });
}

template <class C>
void weigh_as(const QueryBand& band, const Array& scores, const Array* slopes) {
  const AttentionArrays& own = band.arrays;
  WeighRows<C> body{KeysInRange(own),     band.first_query,          scores.shape[-2],
                    band.first_row,       static_cast<C>(own.scale), own.how.dropout,
                    own.how.hides_keys(), typed<C>(scores)};
  std::array strides{scores.strides, scores.strides, scores.strides, scores.strides};
  const auto use = [&]<class T>(std::size_t place, const Array& array, const T*& data) {
    strides[place] = array.strides;
    body.steps[place] = array.strides.back();
    data = typed<T>(array);
  };
  if (own.mask) use(1, *own.mask, body.mask);
  if (own.bias) use(2, *own.bias, body.bias);
  if (own.random_key != nullptr) {
    body.key_words = typed<std::uint64_t>(*own.random_key);
    body.key_stride = own.random_key->strides[0];
    body.key_count = own.random_key->size;
  }
  std::optional<Temporary> bias_slopes;
  if (slopes != nullptr) {
    use(3, own.dy, body.dy);
    body.width = own.dy.shape[-1];
    body.slopes = typed<C>(*slopes);
    if (own.d_bias) body.bias_slopes = typed<C>(bias_slopes.emplace(scores.dtype, scores.shape));
  } else if (own.log_sums != nullptr) {
    body.log_sums = typed<float>(*own.log_sums);
  }
  Shape shape = scores.shape;
  shape.set(-1, 1);
  for_each_layout<4>(shape, strides, [&](const Layout<4>& rows) {
    body.rows = rows;
    launch_rows(rows.size, own.keys, body);
  });
  if (bias_slopes && own.d_bias) add_to_bias<C>(*bias_slopes, *own.d_bias);
}

}  // namespace

void weigh_scores(const QueryBand& band, const Array& scores) {
  (scores.dtype == float64 ? weigh_as<double> : weigh_as<float>)(band, scores, nullptr);
}

void unweigh_scores(const QueryBand& band, const Array& scores, const Array& slopes) {
  (scores.dtype == float64 ? weigh_as<double> : weigh_as<float>)(band, scores, &slopes);
}

void mask_from_length(const AttentionArrays& all, const Array& mask) {
  launch_items(mask.size, MaskFromLength{KeysInRange(all), typed<bool>(mask)});
}

}  // namespace reel::detail::gpu
