// Attention, a block of queries at a time, so that their scores stay in the cache. The gradient
// works the weights out again, and a causal block skips the keys that it cannot see.
#include <algorithm>
#include <cmath>

#include <reel/runtime.hpp>

#include "cpu/kernels.hpp"
#include "cpu/product.hpp"

namespace reel::detail::host {
namespace {

constexpr int64_t queries_per_block = 32;

// Matrix `index` of a batch.
template <class T>
Matrix<T> matrix_in(const Array& array, int64_t index) {
  T* data = array.as<T>();
  for (int axis = array.rank() - 3; axis >= 0; index /= array.shape[axis--]) {
    data += index % array.shape[axis] * array.strides[axis];
  }
  return {data, array.strides[array.rank() - 2], array.strides.back()};
}

struct AttentionSizes {
  explicit AttentionSizes(const KernelCall& call)
      : queries(call.in(0).shape[-2]),
        keys(call.in(1).shape[-2]),
        depth(call.in(0).shape[-1]),
        width(call.in(2).shape[-1]),
        heads(call.in(0).size / (queries * depth)),
        blocks(ceil_div(queries, queries_per_block)),
        stride((ceil_div(keys, 16) | 1) * 16) {}

  int64_t work_per_block() const {
    return queries_per_block * keys * (8 + (depth + width) / products_per_operation);
  }

  int64_t queries;
  int64_t keys;
  int64_t depth;  // of a query or a key
  int64_t width;  // of a value
  int64_t heads;  // in the whole batch
  int64_t blocks;
  int64_t stride;  // between rows of scores
};

// The kernels below also serve FlashAttention. Then a mask may follow their other inputs, and the
// forward one has a second output for the log sums.
const Array* attention_mask(const KernelCall& call) {
  return call.inputs.back()->dtype == boolean ? call.inputs.back() : nullptr;
}

bool hides_keys(const KernelCall& call) {
  return call.attributes.as<AttentionAttributes>().causal || attention_mask(call) != nullptr;
}

// The weights of one head's queries.
template <class T>
class Weights {
 public:
  Weights(const KernelCall& call, const AttentionSizes& sizes, int64_t head)
      : sizes_(sizes),
        attributes_(call.attributes.as<AttentionAttributes>()),
        queries_(matrix_in<const T>(call.in(0), head)),
        keys_(matrix_in<const T>(call.in(1), head).transposed(), sizes.depth, sizes.keys,
              sizes.queries),
        scaled_(queries_per_block * sizes.depth),
        weights_(queries_per_block * sizes.stride),
        log_sums_(call.outputs.size() == 2 ? call.out(1).as<T>() + head * sizes.queries : nullptr),
        scores_(log_sums_ == nullptr ? 0 : sizes.keys) {
    if (const Array* mask = attention_mask(call)) {
      mask_ = matrix_in<const bool>(*mask, head);
    }
  }

  void compute(int64_t block) {
    first = block * queries_per_block;
    rows = std::min(queries_per_block, sizes_.queries - first);
    seen = seen_by(rows - 1);
    const auto scale = static_cast<T>(attributes_.scale);
    for (int64_t row = 0; row < rows; ++row) {
      const T* query = queries_.at(first + row, 0);
      T* scaled = &scaled_[row * sizes_.depth];
      for (int64_t i = 0; i < sizes_.depth; ++i) {
        scaled[i] = query[i * queries_.column_stride] * scale;
      }
    }
    with_keys({scaled_.data(), sizes_.depth, 1}, sizes_.depth, keys_, weights_.data());
    for (int64_t row = 0; row < rows; ++row) {
      T* scores = &weights_[row * sizes_.stride];
      std::fill(scores + weigh(row, scores), scores + seen, T{0});
    }
  }

  // The products of the block's rows of `a` with the columns of `b` that it sees.
  void with_keys(Matrix<const T> a, int64_t depth, const RightSide<T>& b, T* products) const {
    Panels<T> visible = b.panels();
    visible.columns = seen;
    multiply_by<T>({rows, seen, depth, a, {}, {products, sizes_.stride, 1}}, visible);
  }

  void clear(int64_t row) { std::fill_n(&weights_[row * sizes_.stride], seen, T{0}); }

  Matrix<const T> matrix() const { return {weights_.data(), sizes_.stride, 1}; }

  int64_t first = 0;  // of the block's queries
  int64_t rows = 0;
  int64_t seen = 0;  // keys

 private:
  // In place. Tells how many weights it has set.
  int64_t weigh(int64_t row, T* scores) {
    const int64_t count = seen_by(row);
    const bool sees_any = mask_.data == nullptr || hide_masked(row, scores);
    if (log_sums_ != nullptr) {
      std::copy_n(scores, count, scores_.data());
    }
    if (sees_any) {
      loops<T>().softmax(scores, count, scores);
    }
    if (log_sums_ != nullptr) {
      log_sums_[first + row] = sees_any ? log_sum(scores, count) : 0;
    }
    return sees_any ? count : 0;
  }

  // Tells whether any key is left.
  bool hide_masked(int64_t row, T* scores) const {
    const auto* allowed = reinterpret_cast<const unsigned char*>(mask_.at(first + row, 0));
    const auto hide = [&, count = seen_by(row)](auto stride) {
      int any = 0;
#pragma omp simd reduction(| : any)
      for (int64_t i = 0; i < count; ++i) {
        const int is_seen = allowed[i * stride];
        const T score = scores[i];
        scores[i] = is_seen != 0 ? score : -INFINITY;
        any |= is_seen;
      }
      return any != 0;
    };
    return mask_.column_stride == 1 ? hide(std::integral_constant<int64_t, 1>())
                                    : hide(mask_.column_stride);
  }

  // Any weight that is far from underflow tells it, which saves a pass.
  T log_sum(const T* weights, int64_t count) const {
    const T* found =
        std::find_if(weights, weights + count - 1, [](T weight) { return weight > T{1e-12F}; });
    return scores_[found - weights] - std::log(*found);
  }

  int64_t seen_by(int64_t row) const {
    return attributes_.causal ? std::min(first + row + 1, sizes_.keys) : sizes_.keys;
  }

  const AttentionSizes& sizes_;
  const AttentionAttributes& attributes_;
  Matrix<const T> queries_;
  RightSide<T> keys_;
  Scratch<T> scaled_;
  Scratch<T> weights_;
  T* log_sums_;
  Scratch<T> scores_;  // of one row
  Matrix<const bool> mask_{};
};

template <class T>
void attend(const KernelCall& call) {
  const AttentionSizes n(call);
  parallel_for(n.heads * n.blocks, grain_for(n.work_per_block()), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t head = begin / n.blocks;
      Weights<T> weights(call, n, head);
      const Matrix<const T> given = matrix_in<const T>(call.in(2), head);
      const RightSide<T> values(given, n.keys, n.width, n.queries);
      for (; begin < std::min(end, (head + 1) * n.blocks); ++begin) {
        weights.compute(begin % n.blocks);
        const Matrix<T> y = matrix_in<T>(call.out(), head).from(weights.first, 0);
        const Product<T> product{weights.rows, n.width, weights.seen, weights.matrix(), given, y};
        multiply_by(product, values.panels());
        if (hides_keys(call) && !starts_finite(y, n.width)) {
          multiply_skipping_zeros(product);
        }
      }
    }
  });
}

// Keeps a NaN or an infinity out of the gradients if it is hidden, or if it reaches only results
// that have no gradient.
template <class T>
void drop_unused(Weights<T>& weights, int64_t row, Matrix<const T> dy, int64_t width, T* slope) {
  bool is_used = false;
  for (int64_t i = 0; i < width; ++i) {
    is_used = is_used || *dy.at(row, i) != 0;
  }
  if (!is_used) {
    weights.clear(row);
  }
  for (int64_t key = 0; key < weights.seen; ++key) {
    slope[key] = *weights.matrix().at(row, key) == 0 ? 0 : slope[key];
  }
}

// A head stays on one thread, because all its blocks add to the gradients of its keys and values.
// False if it has met a NaN or an infinity; then it takes the slow way, which is `careful`.
template <class T, bool careful>
bool gradients_of_head(const KernelCall& call, const AttentionSizes& n, int64_t head) {
  const auto in = [&](std::size_t i) { return matrix_in<const T>(call.in(i), head); };
  const auto out = [&](std::size_t i) { return matrix_in<T>(call.out(i), head); };
  Weights<T> weights(call, n, head);
  const RightSide<T> keys(in(1), n.keys, n.depth, n.queries);
  const RightSide<T> values(in(2).transposed(), n.width, n.keys, n.queries);
  const Scratch<T> slopes(queries_per_block * n.stride);
  const Matrix<const T> d_scores{slopes.data(), n.stride, 1};
  const auto scale = static_cast<T>(call.attributes.as<AttentionAttributes>().scale);
  const Matrix<T> d_keys = out(1);
  const Matrix<T> d_values = out(2);
  for (int64_t key = 0; key < n.keys; ++key) {
    std::fill_n(d_keys.at(key, 0), n.depth, T{0});
    std::fill_n(d_values.at(key, 0), n.width, T{0});
  }
  for (int64_t block = 0; block < n.blocks; ++block) {
    weights.compute(block);
    const int64_t rows = weights.rows;
    const Matrix<const T> dy = in(3).from(weights.first, 0);
    weights.with_keys(dy, n.width, values, slopes.data());
    for (int64_t row = 0; row < rows; ++row) {
      T* slope = &slopes[row * n.stride];
      if constexpr (careful) {
        drop_unused(weights, row, dy, n.width, slope);
      }
      loops<T>().softmax_grad(weights.matrix().at(row, 0), slope, weights.seen, scale, slope);
    }
    const Product<T> to_queries{rows,     n.depth, weights.seen,
                                d_scores, in(1),   out(0).from(weights.first, 0)};
    const Product<T> to_keys{
        weights.seen, n.depth, rows, d_scores.transposed(), in(0).from(weights.first, 0),
        d_keys,       true};
    if constexpr (careful) {
      multiply_skipping_zeros(to_queries);
      multiply_skipping_zeros(to_keys);
    } else {
      multiply_by(to_queries, keys.panels());
      multiply(to_keys);
    }
    multiply<T>({weights.seen, n.width, rows, weights.matrix().transposed(), dy, d_values, true});
  }
  // The last query has met every key that counts, and the first key every query.
  return starts_finite(out(0).from(n.queries - 1, 0), n.depth) && starts_finite(d_keys, n.depth);
}

template <class T>
void attend_backwards(const KernelCall& call) {
  const AttentionSizes n(call);
  parallel_for(n.heads, grain_for(2 * n.blocks * n.work_per_block()),
               [&](int64_t begin, int64_t end) {
                 for (int64_t head = begin; head < end; ++head) {
                   if (!gradients_of_head<T, false>(call, n, head) && hides_keys(call)) {
                     gradients_of_head<T, true>(call, n, head);
                   }
                 }
               });
}

Array heads_first(const Array& array) {
  const Shape& shape = array.shape;
  const Dims& strides = array.strides;
  return view_of(array, {shape[0], shape[2], shape[1], shape[3]},
                 {{strides[0], strides[2], strides[1], strides[3]}});
}

void run_on_head(const KernelCall& call, int64_t head, void (*kernel)(const KernelCall&)) {
  std::array<Array, 8> parts;
  SmallVector<const Array*, 8> all;
  for (const auto group : {call.inputs, call.outputs}) {
    for (const Array* array : group) {
      Shape shape = array->shape;
      const int64_t offset =
          head / shape[1] * array->strides[0] + head % shape[1] * array->strides[1];
      shape.set(0, 1);
      shape.set(1, 1);
      all.push_back(&(parts[all.size()] = view_of(*array, shape, {array->strides, offset})));
    }
  }
  const std::span arrays(all.data(), all.size());
  kernel({arrays.first(call.inputs.size()), arrays.last(call.outputs.size()), call.attributes,
          call.context, nullptr});
}

// Runs `kernel` on these arrays, and on the call's mask with a value for each score.
void run_flash(const KernelCall& call, SmallVector<const Array*, 8> inputs,
               std::span<const Array* const> outputs, void (*kernel)(const KernelCall&)) {
  Array repeated;
  if (const Array* mask = attention_mask(call)) {
    Shape scores = call.in(0).shape;
    scores.set(3, call.in(1).shape[2]);
    repeated = view_of(*mask, scores, {broadcast_strides(*mask, scores)});
    inputs.push_back(&repeated);
  }
  const KernelCall whole{inputs, outputs, call.attributes, call.context, call.prepared};
  const AttentionSizes n(whole);
  // 16-bit floats are widened a head at a time, within the cache, if that leaves no thread idle.
  if (!is_half_type(call.in(0).dtype) || n.heads < 4 * thread_count()) {
    return kernel(whole);
  }
  parallel_for(n.heads, grain_for(n.blocks * n.work_per_block()), [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      run_on_head(whole, head, kernel);
    }
  });
}

void flash_attention(const KernelCall& call) {
  const Array y = heads_first(call.out(0));
  run_flash(call, {&call.in(0), &call.in(1), &call.in(2)}, std::array{&y, &call.out(1)},
            by_float_type<attend<float>, attend<double>>);
}

// Whole rows of weights are at hand here, so y and the log sums are not needed.
void flash_attention_grad(const KernelCall& call) {
  const std::array turned{heads_first(call.in(3)), heads_first(call.out(0)),
                          heads_first(call.out(1)), heads_first(call.out(2))};
  run_flash(call, {&call.in(0), &call.in(1), &call.in(2), turned.data()},
            std::array{&turned[1], &turned[2], &turned[3]},
            by_float_type<attend_backwards<float>, attend_backwards<double>>);
}

constexpr Kernel attention_table[] = {
    {"Attention", by_float_type<attend<float>, attend<double>>},
    {"AttentionGrad", by_float_type<attend_backwards<float>, attend_backwards<double>>},
    {"FlashAttention", flash_attention},
    {"FlashAttentionGrad", flash_attention_grad},
};

}  // namespace

std::span<const Kernel> attention_kernels() { return attention_table; }

}  // namespace reel::detail::host
