// Attention, a block of queries at a time, so that their scores stay in the cache. The gradient
// works the weights out again. A block skips the keys that are later than all its queries.
#include "core/attention.hpp"

#include <algorithm>
#include <cmath>

#include "core/samplers.hpp"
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

// The first rows of one head's matrix, as `T`. 16-bit floats are widened here, within the cache.
template <class T>
class HeadMatrix {
 public:
  HeadMatrix(const Array& array, int64_t head, int64_t rows) {
    if (!is_half_type(array.dtype)) {
      matrix = matrix_in<T>(array, head);
      return;
    }
    const Matrix<Float16> own = matrix_in<Float16>(array, head);
    const int64_t columns = array.shape[-1];
    narrow_ = view_of(array, {rows, columns},
                      {{own.row_stride, own.column_stride}, own.data - array.as<Float16>()});
    matrix = {wide_.emplace(dtype_of<T>, narrow_.shape).template as<T>(), columns, 1};
  }

  Matrix<const T> read() const {
    if (wide_) copy(narrow_, *wide_);
    return {matrix.data, matrix.row_stride, matrix.column_stride};
  }

  // After so many rows of `matrix` have been written.
  void deliver(int64_t first, int64_t rows) const {
    const auto part = [&](const Array& all) {
      return view_of(all, {rows, all.shape[1]}, {all.strides, first * all.strides[0]});
    };
    if (wide_) copy(part(*wide_), part(narrow_));
  }

  Matrix<T> matrix;

 private:
  Array narrow_;
  std::optional<Temporary> wide_;
};

template <class T>
void clear_rows(Matrix<T> matrix, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    std::fill_n(matrix.at(row, 0), columns, T{0});
  }
}

struct AttentionJob : AttentionArrays {
  explicit AttentionJob(AttentionArrays arrays)
      : AttentionArrays(std::move(arrays)),
        range(queries, keys, how.causal, length != nullptr ? length->as<int64_t>() : nullptr),
        depth(query.shape[-1]),
        width(value.shape[-1]),
        heads(query.size / std::max<int64_t>(queries * depth, 1)),
        blocks(ceil_div(queries, queries_per_block)),
        stride((ceil_div(range.keys, 16) | 1) * 16) {}

  int64_t work_per_block() const {
    return std::min(queries, queries_per_block) * range.keys * 8 +
           queries_per_block * range.keys * (depth + width) / products_per_operation;
  }

  KeyRange range;
  int64_t depth;  // of a query or a key
  int64_t width;  // of a value
  int64_t heads;  // in the whole batch
  int64_t blocks;
  int64_t stride;  // between rows of scores
};

// A head's keys or values as the right side of products. A single query reads them only once, so
// then they are not packed.
template <class T>
class HeadSide {
 public:
  HeadSide(Matrix<const T> matrix, int64_t depth, int64_t columns, int64_t queries)
      : matrix_(matrix) {
    if (queries > 1) packed_.emplace(matrix, depth, columns, queries);
  }

  // With as many of its rows and columns as `product` has.
  void multiply(Product<T> product) const {
    product.b = matrix_;
    if (!packed_) return host::multiply(product);
    Panels<T> part = packed_->panels();
    part.columns = product.columns;
    multiply_by(product, part);
  }

 private:
  Matrix<const T> matrix_;
  std::optional<RightSide<T>> packed_;
};

// The weights of one head's queries, a block at a time.
template <class T>
class Weights {
 public:
  Weights(const AttentionJob& job, int64_t head, Matrix<const T> queries, Matrix<const T> keys)
      : job_(job),
        head_(head),
        queries_(queries),
        keys_(keys.transposed(), job.depth, job.range.keys, job.queries),
        scaled_(queries_per_block * job.depth),
        weights_(queries_per_block * job.stride),
        padding_(job.mask ? job.range.keys : 0) {
    if (job.mask) mask_ = matrix_in<const bool>(*job.mask, head);
    if (job.bias) bias_ = matrix_in<const T>(*job.bias, head);
    if (!job.mask && bias_.column_stride == 1) {
      addend_ = bias_;
    } else if (job.mask && !job.bias && mask_.row_stride == 0 && !job.how.masked_score) {
      for (int64_t i = 0; i < job.range.keys; ++i) padding_[i] = *mask_.at(0, i) ? 0 : -INFINITY;
      addend_ = {padding_.data(), 0, 1};
    }
  }

  // Also writes the block's log sums, if it is given those of the head.
  void compute(int64_t block, float* log_sums = nullptr) {
    first = block * queries_per_block;
    rows = std::min(queries_per_block, job_.queries - first);
    seen = job_.range.seen_by(first + rows - 1);
    const auto scale = static_cast<T>(job_.scale);
    for (int64_t row = 0; row < rows; ++row) {
      const T* query = queries_.at(first + row, 0);
      T* scaled = &scaled_[row * job_.depth];
      for (int64_t i = 0; i < job_.depth; ++i) {
        scaled[i] = query[i * queries_.column_stride] * scale;
      }
    }
    // Adding -inf hides a score, unless that is NaN or +inf, or the whole row is hidden.
    if (addend_.data == nullptr || !weigh(addend_.from(first, 0), log_sums)) weigh({}, log_sums);
  }

  // What dropout multiplies a row's weights by, from the draws of random::uniform for all scores.
  void dropout_factors(int64_t row, T* factors) const {
    const Array& words = *job_.random_key;
    const DrawKey key(words.as<std::uint64_t>(), words.strides[0], words.size);
    const auto rate = static_cast<float>(job_.how.dropout);
    const auto factor = static_cast<T>(1 / (1 - job_.how.dropout));
    const int64_t start = (head_ * job_.queries + first + row) * job_.keys;
    Draws<float> draws{};
    for (int64_t i = 0; i < seen; ++i) {
      const std::size_t lane = (start + i) % draws.size();
      if (i == 0 || lane == 0) draws = uniform_draws<float>(key, (start + i) / draws.size());
      factors[i] = draws[lane] >= rate ? factor : 0;
    }
  }

  T* of_row(int64_t row) const { return &weights_[row * job_.stride]; }
  Matrix<const T> matrix() const { return {weights_.data(), job_.stride, 1}; }

  int64_t first = 0;  // of the block's queries
  int64_t rows = 0;
  int64_t seen = 0;  // keys

 private:
  // With an `addend`, that stands for the mask and the bias. False if it then gives NaN.
  bool weigh(Matrix<const T> addend, float* log_sums) {
    if (seen > 0) {
      keys_.multiply({rows,
                      seen,
                      job_.depth,
                      {scaled_.data(), job_.depth, 1},
                      {},
                      {weights_.data(), job_.stride, 1},
                      false,
                      addend});
    }
    for (int64_t row = 0; row < rows; ++row) {
      T* scores = of_row(row);
      const int64_t count =
          addend.data != nullptr ? job_.range.seen_by(first + row) : hide(row, scores);
      const auto powers = count > 0 ? loops<T>().softmax(scores, count, scores)
                                    : typename TypedLoops<T>::Exponentials{0, 1};
      if (addend.data != nullptr && !std::isfinite(powers.largest + powers.sum)) return false;
      std::fill(scores + count, scores + seen, T{0});
      if (log_sums != nullptr) {
        log_sums[first + row] = static_cast<float>(powers.largest + std::log(powers.sum));
      }
    }
    return true;
  }

  // Adds the bias, and sets hidden scores to -inf. Tells how many are in range, or 0 if all are
  // hidden.
  int64_t hide(int64_t row, T* scores) const {
    const int64_t count = job_.range.seen_by(first + row);
    if (!job_.mask && !job_.bias) {
      return count;
    }
    static constexpr unsigned char always = 1;
    static constexpr T nothing = 0;
    const auto* allowed =
        job_.mask ? reinterpret_cast<const unsigned char*>(mask_.at(first + row, 0)) : &always;
    const T* terms = job_.bias ? bias_.at(first + row, 0) : &nothing;
    const bool replaces = job_.how.masked_score.has_value();
    const auto masked = static_cast<T>(job_.how.masked_score.value_or(-INFINITY));
    const auto hide_by = [&](auto mask_step, auto bias_step) {
      int any = 0;
#pragma omp simd reduction(| : any)
      for (int64_t i = 0; i < count; ++i) {
        const T term = terms[i * bias_step];
        const T score = scores[i] + term;
        const int is_seen = static_cast<int>(allowed[i * mask_step] != 0) &
                            (static_cast<int>(replaces) | static_cast<int>(term != -INFINITY));
        scores[i] = is_seen != 0 ? score : masked;
        any |= is_seen;
      }
      return any != 0 || replaces ? count : 0;
    };
    // Constant steps let the usual cases be vectorized.
    constexpr std::integral_constant<int64_t, 0> same;
    constexpr std::integral_constant<int64_t, 1> next;
    const std::pair steps(mask_.column_stride, bias_.column_stride);
    return steps == std::pair(next(), same())   ? hide_by(next, same)
           : steps == std::pair(same(), next()) ? hide_by(same, next)
           : steps == std::pair(next(), next()) ? hide_by(next, next)
                                                : hide_by(steps.first, steps.second);
  }

  const AttentionJob& job_;
  int64_t head_;
  Matrix<const T> queries_;
  HeadSide<T> keys_;
  Scratch<T> scaled_;
  Scratch<T> weights_;
  Scratch<T> padding_;  // a mask that all queries share, as a bias
  Matrix<const T> addend_{};
  Matrix<const bool> mask_{nullptr, 0, 0};
  Matrix<const T> bias_{nullptr, 0, 0};
};

template <class T>
void multiply_each(T* values, const T* factors, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] *= factors[i];
  }
}

template <class T>
void attend_blocks(const AttentionJob& n, int64_t head, int64_t begin, int64_t end) {
  const HeadMatrix<T> query(n.query, head, n.queries);
  const HeadMatrix<T> key(n.key, head, n.range.keys);
  const HeadMatrix<T> value(n.value, head, n.range.keys);
  const HeadMatrix<T> results(n.y, head, n.queries);
  Weights<T> weights(n, head, query.read(), key.read());
  const Matrix<const T> given = value.read();
  const HeadSide<T> values(given, n.range.keys, n.width, n.queries);
  const Scratch<T> factors(n.random_key != nullptr ? n.stride : 0);
  for (int64_t block = begin; block < end; ++block) {
    weights.compute(block,
                    n.log_sums != nullptr ? n.log_sums->as<float>() + head * n.queries : nullptr);
    for (int64_t row = 0; n.random_key != nullptr && row < weights.rows; ++row) {
      weights.dropout_factors(row, factors.data());
      multiply_each(weights.of_row(row), factors.data(), weights.seen);
    }
    const Matrix<T> y = results.matrix.from(weights.first, 0);
    const Product<T> product{weights.rows, n.width, weights.seen, weights.matrix(), given, y};
    if (weights.seen > 0) {
      values.multiply(product);
    }
    if (weights.seen == 0 || (n.how.hides_keys() && !starts_finite(y, n.width))) {
      multiply_skipping_zeros(product);
    }
    results.deliver(weights.first, weights.rows);
  }
}

template <class T>
void attend(const AttentionJob& n) {
  parallel_for(n.heads * n.blocks, grain_for(n.work_per_block()), [&](int64_t begin, int64_t end) {
    for (int64_t head = begin / n.blocks; head * n.blocks < end; ++head) {
      attend_blocks<T>(n, head, std::max<int64_t>(begin - head * n.blocks, 0),
                       std::min(end - head * n.blocks, n.blocks));
    }
  });
}

// The gradients of one head. It stays on one thread, because all its blocks add to the gradients of
// its keys and values.
template <class T>
class HeadGradients {
 public:
  HeadGradients(const AttentionJob& job, int64_t head)
      : n_(job),
        in_{{{job.query, head, job.queries},
             {job.key, head, job.range.keys},
             {job.value, head, job.range.keys},
             {job.dy, head, job.queries}}},
        out_{{{job.d_query, head, job.queries},
              {job.d_key, head, job.keys},
              {job.d_value, head, job.keys}}},
        query_(in_[0].read()),
        key_(in_[1].read()),
        dy_(in_[3].read()),
        weights_(job, head, query_, key_),
        keys_(key_, job.range.keys, job.depth, job.queries),
        values_(in_[2].read().transposed(), job.width, job.range.keys, job.queries),
        slopes_(queries_per_block * job.stride),
        factors_(job.random_key != nullptr ? job.stride : 0) {
    if (job.d_bias) d_bias_ = matrix_in<T>(*job.d_bias, head);
  }

  void run() {
    sum_blocks(false);
    // The last query has met every key that counts, and the first key every query.
    if (n_.how.hides_keys() && !(starts_finite(out_[0].matrix.from(n_.queries - 1, 0), n_.depth) &&
                                 starts_finite(out_[1].matrix, n_.depth))) {
      sum_blocks(true);
    }
    out_[0].deliver(0, n_.queries);
    out_[1].deliver(0, n_.keys);
    out_[2].deliver(0, n_.keys);
  }

 private:
  // The `careful` way is slow. It keeps a NaN or an infinity out of the gradients if that is
  // hidden, or if it reaches only results that have no gradient.
  void sum_blocks(bool careful) {
    clear_rows(out_[1].matrix, n_.keys, n_.depth);
    clear_rows(out_[2].matrix, n_.keys, n_.width);
    if (n_.d_bias) clear_rows(d_bias_, n_.d_bias->shape[-2], n_.d_bias->shape[-1]);
    for (int64_t block = 0; block < n_.blocks; ++block) {
      weights_.compute(block);
      if (weights_.seen > 0) {
        add_block(careful);
      } else {
        clear_rows(out_[0].matrix.from(weights_.first, 0), weights_.rows, n_.depth);
      }
    }
  }

  void add_block(bool careful) {
    const auto [first, rows, seen] = std::tuple(weights_.first, weights_.rows, weights_.seen);
    const Matrix<const T> dy = dy_.from(first, 0);
    values_.multiply({rows, seen, n_.width, dy, {}, {slopes_.data(), n_.stride, 1}});
    for (int64_t row = 0; row < rows; ++row) {
      if (careful) drop_unused(row);
      through_softmax(row);
    }
    const Matrix<const T> d_scores{slopes_.data(), n_.stride, 1};
    const Product<T> to_queries{rows,     n_.depth, seen,
                                d_scores, key_,     out_[0].matrix.from(first, 0)};
    const Product<T> to_keys{
        seen, n_.depth, rows, d_scores.transposed(), query_.from(first, 0), out_[1].matrix, true};
    const Product<T> to_values{seen, n_.width,       rows, weights_.matrix().transposed(),
                               dy,   out_[2].matrix, true};
    careful ? multiply_skipping_zeros(to_queries) : keys_.multiply(to_queries);
    for (const Product<T>& product : {to_keys, to_values}) {
      careful ? multiply_skipping_zeros(product) : multiply(product);
    }
  }

  void drop_unused(int64_t row) {
    bool is_used = false;
    for (int64_t i = 0; i < n_.width; ++i) {
      is_used = is_used || *dy_.at(weights_.first + row, i) != 0;
    }
    T* weights = weights_.of_row(row);
    for (int64_t key = 0; key < weights_.seen; ++key) {
      weights[key] = is_used ? weights[key] : 0;
      slopes_[row * n_.stride + key] = weights[key] == 0 ? 0 : slopes_[row * n_.stride + key];
    }
  }

  // From the gradient of a row's weights to that of its scores, and from its weights to those that
  // dropout left.
  void through_softmax(int64_t row) {
    const int64_t seen = weights_.seen;
    T* slopes = &slopes_[row * n_.stride];
    if (n_.random_key != nullptr) {
      weights_.dropout_factors(row, factors_.data());
      multiply_each(slopes, factors_.data(), seen);
    }
    const auto scale = static_cast<T>(n_.scale);
    loops<T>().softmax_grad(weights_.of_row(row), slopes, seen, n_.d_bias ? 1 : scale, slopes);
    if (n_.d_bias) {
      T* sums = d_bias_.at(n_.d_bias->shape[-2] == 1 ? 0 : weights_.first + row, 0);
      const int64_t step = n_.d_bias->shape[-1] == 1 ? 0 : 1;
      for (int64_t key = 0; key < seen; ++key) {
        sums[key * step] += slopes[key];
        slopes[key] *= scale;
      }
    }
    if (n_.random_key != nullptr) multiply_each(weights_.of_row(row), factors_.data(), seen);
  }

  const AttentionJob& n_;
  std::array<HeadMatrix<T>, 4> in_;
  std::array<HeadMatrix<T>, 3> out_;
  Matrix<const T> query_;
  Matrix<const T> key_;
  Matrix<const T> dy_;
  Matrix<T> d_bias_{};
  Weights<T> weights_;
  HeadSide<T> keys_;
  HeadSide<T> values_;
  Scratch<T> slopes_;
  Scratch<T> factors_;
};

template <class T>
void attend_backwards(const AttentionJob& n) {
  parallel_for(n.heads, grain_for(2 * n.blocks * n.work_per_block()),
               [&](int64_t begin, int64_t end) {
                 for (int64_t head = begin; head < end; ++head) {
                   HeadGradients<T>(n, head).run();
                 }
               });
}

template <bool is_gradient>
void run_attention(const KernelCall& call) {
  const AttentionJob job(AttentionArrays(call, is_gradient));
  if (job.is_empty() || job.range.keys == 0) {
    for (const Array* output : call.outputs) clear(*output);
  } else if (job.query.dtype == float64) {
    is_gradient ? attend_backwards<double>(job) : attend<double>(job);
  } else {
    is_gradient ? attend_backwards<float>(job) : attend<float>(job);
  }
}

constexpr Kernel attention_table[] = {
    {Opcode::attention, run_attention<false>},
    {Opcode::attention_grad, run_attention<true>},
};

}  // namespace

std::span<const Kernel> attention_kernels() { return attention_table; }

}  // namespace reel::detail::host
