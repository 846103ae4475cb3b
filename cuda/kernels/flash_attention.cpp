// Attention with a running softmax, which holds no scores. A block takes one query, or in the
// gradient also one key. Its threads form groups that share out the rows which that one meets, and
// each lane of a group holds a few neighbouring elements of a row.
#include <bit>

#include "attention.hpp"
#include "device/heads.hpp"
#include "device/rows.hpp"

namespace reel::detail::gpu {
namespace {
namespace flash {

constexpr int fewest_lanes = 4;

// A lane's elements. A warp of them covers the deepest row that the primitive takes.
template <class C>
struct Share {
  static constexpr int count = 32 / sizeof(C);

  REEL_DEVICE void add(C weight, const Share& other) {
    REEL_UNROLL
    for (int i = 0; i < count; ++i) {
      values[i] = fma(weight, other.values[i], values[i]);
    }
  }

  REEL_DEVICE void scale(C factor) {
    REEL_UNROLL
    for (int i = 0; i < count; ++i) {
      values[i] *= factor;
    }
  }

  C values[count];
};

// Reads any type through any strides.
template <class Number>
struct AnyReader {
  using C = Number;
  using Raw = Share<C>;
  static constexpr int at_once = 1;

  static REEL_DEVICE Raw load(const Heads& array, const HeadRow& row, int lane) {
    Raw share;
    Whole at = array.at(row, lane * Raw::count);
    REEL_UNROLL
    for (int i = 0; i < Raw::count; ++i, at += array.strides[3]) {
      share.values[i] = lane * Raw::count + i < array.depth ? Reals<C>{array.elements}[at] : 0;
    }
    return share;
  }

  static REEL_DEVICE Share<C> widen(const Raw& raw) { return raw; }
};

// Reads aligned rows of a 16-bit type, 16 bytes at a time, with several loads under way.
template <bool is_brain>
struct PackedReader {
  using C = float;
  struct alignas(16) Raw {
    unsigned words[4];
  };
  static constexpr int at_once = 4;

  static REEL_DEVICE Raw load(const Heads& array, const HeadRow& row, int lane) {
    if (lane * 8 >= array.depth) {
      return {};
    }
    return reinterpret_cast<const Raw*>(array.elements.as<short>() + array.at(row, 0))[lane];
  }

  static REEL_DEVICE Share<float> widen(const Raw& raw) {
    Share<float> share;
    REEL_UNROLL
    for (int i = 0; i < 8; ++i) {
      const auto bits = static_cast<unsigned short>(raw.words[i / 2] >> (i % 2 * 16));
      share.values[i] = is_brain ? from_bfloat16(bits) : from_float16(bits);
    }
    return share;
  }
};

struct Groups {
  Groups(const AttentionCall& call, int per_lane)
      : lanes(static_cast<int>(std::bit_ceil<Unsigned>(
            std::max<Whole>(ceil_div(std::max(call.query.shape[3], call.value.shape[3]), per_lane),
                            fewest_lanes)))),
        count(block_threads / lanes) {}

  REEL_DEVICE int lane() const { return thread_index() % lanes; }
  REEL_DEVICE int own() const { return thread_index() / lanes; }

  // Of two rows. All of the warp must call it.
  template <class C>
  REEL_DEVICE C dot(const Share<C>& a, const Share<C>& b) const {
    C sum = 0;
    REEL_UNROLL
    for (int i = 0; i < Share<C>::count; ++i) {
      sum = fma(a.values[i], b.values[i], sum);
    }
    REEL_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) {
      sum += mask < lanes ? shuffled(sum, mask) : 0;
    }
    return sum;
  }

  int lanes;
  int count;
};

// Lays the groups' rows one after another.
template <class C>
REEL_DEVICE void publish(const Share<C>& share, C* rows) {
  REEL_UNROLL
  for (int i = 0; i < Share<C>::count; ++i) {
    rows[thread_index() * Share<C>::count + i] = share.values[i];
  }
}

struct Sight {
  explicit Sight(const AttentionCall& call)
      : mask(call.mask ? Heads(*call.mask) : Heads()), causal(call.how.causal) {}

  REEL_DEVICE bool allows(const HeadRow& query, Whole key) const {
    return mask.elements.data == nullptr || mask.elements.as<bool>()[mask.at(query, key)];
  }

  Heads mask;
  bool causal;
};

// Of some keys: their largest score, and the sum of their exponentials after that is taken off.
template <class C>
struct Weight {
  // So that keys which are all hidden give zeros.
  REEL_DEVICE C shift() const { return largest == -INFINITY ? 0 : largest; }

  C largest;
  C total;
};

// One element of a result, from several sets of keys.
template <class C>
struct Merged {
  REEL_DEVICE Merged(int count, const Weight<C>* weights, const C* sums, Whole stride) {
    for (int i = 0; i < count; ++i) {
      weight.largest = larger(weight.largest, weights[i].largest);
    }
    for (int i = 0; i < count; ++i) {
      const C factor = exp(weights[i].largest - weight.shift());
      weight.total = fma(factor, weights[i].total, weight.total);
      sum = fma(factor, sums[i * stride], sum);
    }
  }

  Weight<C> weight{-INFINITY, 0};
  C sum = 0;
};

template <class C>
struct Results {
  REEL_DEVICE void set(Whole number, const HeadRow& row, Whole column, Merged<C> all) const {
    const bool is_blind = all.weight.total == 0;
    y.elements.set_real(y.at(row, column), is_blind ? 0 : all.sum / all.weight.total);
    if (column == 0) {
      log_sums[number] = is_blind ? 0 : all.weight.largest + log(all.weight.total);
    }
  }

  Heads y;
  C* log_sums;
  // Where few queries share their keys out among blocks, what each of those found.
  int parts = 1;
  Weight<C>* part_weights = nullptr;
  C* part_sums = nullptr;
};

template <class Reader>
struct Attend {
  using C = typename Reader::C;
  static constexpr bool cooperates = true;
  static constexpr int at_once = Reader::at_once;

  REEL_DEVICE void operator()() const {
    for (Whole i = block_index(); i < rows * results.parts; i += block_count()) {
      attend(i);
    }
  }

  // Part `i` of all the queries' keys.
  REEL_DEVICE void attend(Whole i) const {
    REEL_SHARED C sums[block_threads * Share<C>::count];
    REEL_SHARED Weight<C> weights[block_threads / fewest_lanes];
    const Whole number = i / results.parts;
    const HeadRow row = query.row(number);
    const Whole begin = (i - number * results.parts) * span;
    const Whole end = smaller(smaller(begin + span, key.positions),
                              sight.causal ? row.position + 1 : key.positions);
    const Share<C> own = Reader::widen(Reader::load(query, row, groups.lane()));
    Weight<C> weight{-INFINITY, 0};
    Share<C> sum{};
    for (Whole first = begin; first < end; first += groups.count * at_once) {
      meet(row, own, first + groups.own(), end, weight, sum);
    }
    publish(sum, sums);
    if (groups.lane() == 0) {
      weights[groups.own()] = weight;
    }
    barrier();
    if (const int column = thread_index(); column < value.depth) {
      const Merged<C> all(groups.count, weights, sums + column, groups.lanes * Share<C>::count);
      results.parts == 1 ? results.set(number, row, column, all) : keep(i, column, all);
    }
    barrier();
  }

  // Takes in a group's next keys. Hidden ones are not read.
  REEL_DEVICE void meet(const HeadRow& row, const Share<C>& own, Whole first, Whole end,
                        Weight<C>& weight, Share<C>& sum) const {
    bool is_seen[at_once];
    REEL_UNROLL
    for (int k = 0; k < at_once; ++k) {
      const Whole position = first + k * groups.count;
      is_seen[k] = position < end && sight.allows(row, position);
    }
    typename Reader::Raw keys[at_once] = {};
    typename Reader::Raw values[at_once] = {};
    REEL_UNROLL
    for (int k = 0; k < at_once; ++k) {
      if (is_seen[k]) {
        const HeadRow other{row.batch, row.head, first + k * groups.count};
        keys[k] = Reader::load(key, other, groups.lane());
        values[k] = Reader::load(value, other, groups.lane());
      }
    }
    C scores[at_once];
    const C before = weight.largest;
    REEL_UNROLL
    for (int k = 0; k < at_once; ++k) {
      const C score = groups.dot(own, Reader::widen(keys[k])) * scale;
      scores[k] = is_seen[k] ? score : -INFINITY;
      weight.largest = larger(weight.largest, scores[k]);
    }
    const C fading = exp(before - weight.shift());
    weight.total *= fading;
    sum.scale(fading);
    REEL_UNROLL
    for (int k = 0; k < at_once; ++k) {
      const C factor = exp(scores[k] - weight.shift());
      weight.total += factor;
      sum.add(factor, Reader::widen(values[k]));
    }
  }

  REEL_DEVICE void keep(Whole part, int column, Merged<C> all) const {
    results.part_sums[part * value.depth + column] = all.sum;
    if (column == 0) {
      results.part_weights[part] = all.weight;
    }
  }

  Heads query;
  Heads key;
  Heads value;
  Sight sight;
  Groups groups;
  Results<C> results;
  C scale;
  Whole rows;
  Whole span;  // of a part's keys
};

template <class C>
struct MergeParts {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole width = results.y.depth;
    const Whole number = i / width;
    const Whole column = i - number * width;
    const Whole first = number * results.parts;
    results.set(number, results.y.row(number), column,
                {results.parts, results.part_weights + first,
                 results.part_sums + first * width + column, width});
  }

  Results<C> results;
};

// With all the keys in one part.
template <class Reader>
Attend<Reader> attend_body(const AttentionCall& call) {
  using C = typename Reader::C;
  return {Heads(call.query),
          Heads(call.key),
          Heads(call.value),
          Sight(call),
          Groups(call, Share<C>::count),
          {Heads(call.y), typed<C>(call.log_sums)},
          static_cast<C>(call.how.scale),
          call.log_sums.size,
          call.key.shape[2]};
}

template <class Reader>
void attend_with(const AttentionCall& call) {
  using C = typename Reader::C;
  Attend<Reader> body = attend_body<Reader>(call);
  const Whole rows = body.rows;
  const Whole keys = call.key.shape[2];
  // A second launch takes as long as two rounds of loads.
  const Whole round = Whole{body.groups.count} * Reader::at_once;
  const Whole rounds = ceil_div(keys, round);
  const Whole wanted =
      rounds <= 3 ? 1 : std::clamp<Whole>(2 * Gpu::current().processors / rows, 1, rounds);
  const Whole span = ceil_div(rounds, wanted) * round;
  body.span = span;
  if (span >= keys) {
    return launch(rows, body);
  }
  Results<C>& results = body.results;
  results.parts = static_cast<int>(ceil_div(keys, span));
  const Temporary weights = room_for<Weight<C>>(rows * results.parts);
  const Temporary sums = room_for<C>(call.y.size * results.parts);
  results.part_weights = typed<Weight<C>>(weights);
  results.part_sums = typed<C>(sums);
  launch(rows * results.parts, body);
  launch_items(call.y.size, MergeParts<C>{results});
}

bool is_packed(const Array& array) {
  bool packed = item_size(array.dtype) == 2 && array.strides[3] == 1 && array.shape[3] % 8 == 0 &&
                is_aligned(array);
  for (int axis = 0; axis < 3; ++axis) {
    packed = packed && (array.shape[axis] == 1 || array.strides[axis] % 8 == 0);
  }
  return packed;
}

// Of one query: the mean of the gradients of its weights, by those weights, and whether its result
// has a gradient at all. If not, even a NaN in it counts for nothing.
template <class C>
struct Slope {
  C mean;
  bool is_used;
};

template <class C>
struct MeanSlope {
  REEL_DEVICE void operator()(Whole number) const {
    const HeadRow row = y.row(number);
    Slope<C> slope{0, false};
    for (Whole k = 0; k < y.depth; ++k) {
      const C upstream = Reals<C>{dy.elements}[dy.at(row, k)];
      slope.mean = fma(Reals<C>{y.elements}[y.at(row, k)], upstream, slope.mean);
      slope.is_used = slope.is_used || upstream != 0;
    }
    slopes[number] = slope;
  }

  Heads y;
  Heads dy;
  Slope<C>* slopes;
};

// The gradient of a query, or those of a key and its value. Each score is worked out by both, so
// that no sum needs atomics.
template <class C, bool of_keys>
struct Differentiate {
  using Reader = AnyReader<C>;
  static constexpr bool cooperates = true;

  // A query and the gradient of its result, or a key and its value.
  struct Pair {
    Heads scored;
    Heads weighed;
  };

  REEL_DEVICE void operator()() const {
    for (Whole number = block_index(); number < rows; number += block_count()) {
      differentiate(own.scored.row(number));
    }
  }

  REEL_DEVICE void differentiate(const HeadRow& row) const {
    const Whole count = others.scored.positions;
    const Whole begin = sight.causal && of_keys ? row.position : 0;
    const Whole end = sight.causal && !of_keys ? smaller(row.position + 1, count) : count;
    const Share<C> scored = Reader::load(own.scored, row, groups.lane());
    const Share<C> weighed = Reader::load(own.weighed, row, groups.lane());
    Share<C> d_scored{};
    Share<C> d_weighed{};
    for (Whole first = begin; first < end; first += groups.count) {
      const HeadRow other{row.batch, row.head, first + groups.own()};
      const HeadRow query = of_keys ? other : row;
      const bool is_seen =
          other.position < end && sight.allows(query, of_keys ? row.position : other.position);
      const Share<C> met = is_seen ? Reader::load(others.scored, other, groups.lane()) : Share<C>{};
      const Share<C> carried =
          is_seen ? Reader::load(others.weighed, other, groups.lane()) : Share<C>{};
      const C score = groups.dot(scored, met) * scale;
      const C slope = groups.dot(weighed, carried);
      const Whole at = log_sums.at(query, 0);
      if (!is_seen || !slopes[at].is_used) {
        continue;
      }
      const C weight = exp(score - log_sums.elements.as<C>()[at]);
      d_scored.add(weight * (slope - slopes[at].mean) * scale, met);
      if constexpr (of_keys) {
        d_weighed.add(weight, carried);
      }
    }
    store_sum(d_scored, gradients.scored, row);
    if constexpr (of_keys) {
      store_sum(d_weighed, gradients.weighed, row);
    }
  }

  REEL_DEVICE void store_sum(const Share<C>& share, const Heads& to, const HeadRow& row) const {
    REEL_SHARED C sums[block_threads * Share<C>::count];
    publish(share, sums);
    barrier();
    if (const int column = thread_index(); column < to.depth) {
      C sum = 0;
      for (int group = 0; group < groups.count; ++group) {
        sum += sums[group * groups.lanes * Share<C>::count + column];
      }
      to.elements.set_real(to.at(row, column), sum);
    }
    barrier();
  }

  Pair own;
  Pair others;
  Pair gradients;
  Whole rows;
  Sight sight;
  Groups groups;
  Heads log_sums;
  const Slope<C>* slopes;  // laid out likewise
  C scale;
};

template <class C, bool of_keys>
Differentiate<C, of_keys> gradient_body(const AttentionCall& call, const Array& slopes) {
  using Pair = typename Differentiate<C, of_keys>::Pair;
  const Pair queries{Heads(call.query), Heads(call.dy)};
  const Pair keys{Heads(call.key), Heads(call.value)};
  const Array& d_scored = of_keys ? call.d_key : call.d_query;
  return {of_keys ? keys : queries,
          of_keys ? queries : keys,
          {Heads(d_scored), Heads(call.d_value)},
          d_scored.size / d_scored.shape[3],
          Sight(call),
          Groups(call, Share<C>::count),
          Heads(call.log_sums),
          typed<Slope<C>>(slopes),
          static_cast<C>(call.how.scale)};
}

// The three steps of the gradient.
template <class C>
struct GradientSteps {
  GradientSteps(const AttentionCall& call, const Array& slopes)
      : means{Heads(call.y), Heads(call.dy), typed<Slope<C>>(slopes)},
        queries(gradient_body<C, false>(call, slopes)),
        keys(gradient_body<C, true>(call, slopes)) {}

  MeanSlope<C> means;
  Differentiate<C, false> queries;
  Differentiate<C, true> keys;
};

template <class C>
void differentiate_as(const AttentionCall& call) {
  const Temporary slopes = room_for<Slope<C>>(call.log_sums.size);
  const GradientSteps<C> steps(call, slopes);
  launch_items(call.log_sums.size, steps.means);
  launch(steps.queries.rows, steps.queries);
  launch(steps.keys.rows, steps.keys);
}

// Whether a row of a 16-bit array is not all finite. All of the block must call it.
REEL_DEVICE bool is_spoiled(const Heads& array, Whole number) {
  const int column = thread_index();
  const bool is_bad = column < array.depth &&
                      !is_finite(array.elements.get<float>(array.at(array.row(number), column)));
  return Team{column, block_threads}.sum(is_bad ? 1 : 0) != 0;
}

// A block takes a head. Its last query has met every key that counts.
struct MendHeads {
  static constexpr bool cooperates = true;

  REEL_DEVICE void operator()() const {
    const Whole queries = body.query.positions;
    for (Whole first = block_index() * queries; first < body.rows;
         first += block_count() * queries) {
      if (!is_spoiled(body.results.y, first + queries - 1)) {
        continue;
      }
      for (Whole number = first; number < first + queries; ++number) {
        body.attend(number);
      }
    }
  }

  Attend<AnyReader<float>> body;
};

// The same for the gradients, in which the first key has met every query.
struct MendGradients {
  static constexpr bool cooperates = true;

  REEL_DEVICE void operator()() const {
    const Heads& d_query = steps.queries.gradients.scored;
    const Heads& d_key = steps.keys.gradients.scored;
    for (Whole head = block_index(); head * d_query.positions < steps.queries.rows;
         head += block_count()) {
      const Whole first_query = head * d_query.positions;
      const Whole first_key = head * d_key.positions;
      if (!is_spoiled(d_query, first_query + d_query.positions - 1) &&
          !is_spoiled(d_key, first_key)) {
        continue;
      }
      for (Whole i = thread_index(); i < d_query.positions; i += block_threads) {
        steps.means(first_query + i);
      }
      barrier();
      for (Whole i = 0; i < d_query.positions; ++i) {
        steps.queries.differentiate(d_query.row(first_query + i));
      }
      for (Whole i = 0; i < d_key.positions; ++i) {
        steps.keys.differentiate(d_key.row(first_key + i));
      }
    }
  }

  GradientSteps<float> steps;
};

}  // namespace flash
}  // namespace

void attend_by_rows(const AttentionCall& call) {
  using namespace flash;
  const DType dtype = call.query.dtype;
  if (is_packed(call.query) && is_packed(call.key) && is_packed(call.value)) {
    return (dtype == bfloat16 ? attend_with<PackedReader<true>>
                              : attend_with<PackedReader<false>>)(call);
  }
  attend_with<AnyReader<float>>(call);
}

void attention_gradients_by_rows(const AttentionCall& call) {
  flash::differentiate_as<float>(call);
}

void mend_attention(const AttentionCall& call) {
  using namespace flash;
  if (call.hides_keys()) {
    launch(call.query.shape[0] * call.query.shape[1],
           MendHeads{attend_body<AnyReader<float>>(call)});
  }
}

void mend_attention_gradients(const AttentionCall& call) {
  using namespace flash;
  if (call.hides_keys()) {
    const Temporary slopes = room_for<Slope<float>>(call.log_sums.size);
    launch(call.query.shape[0] * call.query.shape[1], MendGradients{{call, slopes}});
  }
}

}  // namespace reel::detail::gpu
