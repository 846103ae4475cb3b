// Attention, a block of queries at a time, so that their scores stay in the cache. The gradient
// works the weights out again, and a causal block skips the keys that it cannot see.
#include <algorithm>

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
        weights_(queries_per_block * sizes.stride) {}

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
      loops<T>().softmax(scores, seen_by(row), scores);
      std::fill(scores + seen_by(row), scores + seen, T{0});
    }
  }

  // The products of the block's rows of `a` with the columns of `b` that it sees.
  void with_keys(Matrix<const T> a, int64_t depth, const RightSide<T>& b, T* products) const {
    Panels<T> visible = b.panels();
    visible.columns = seen;
    multiply_by<T>({rows, seen, depth, a, {}, {products, sizes_.stride, 1}}, visible);
  }

  Matrix<const T> matrix() const { return {weights_.data(), sizes_.stride, 1}; }

  int64_t first = 0;  // of the block's queries
  int64_t rows = 0;
  int64_t seen = 0;  // keys

 private:
  int64_t seen_by(int64_t row) const {
    return attributes_.causal ? std::min(first + row + 1, sizes_.keys) : sizes_.keys;
  }

  const AttentionSizes& sizes_;
  const AttentionAttributes& attributes_;
  Matrix<const T> queries_;
  RightSide<T> keys_;
  Scratch<T> scaled_;
  Scratch<T> weights_;
};

template <class T>
void attend(const KernelCall& call) {
  const AttentionSizes n(call);
  parallel_for(n.heads * n.blocks, grain_for(n.work_per_block()), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t head = begin / n.blocks;
      Weights<T> weights(call, n, head);
      const RightSide<T> values(matrix_in<const T>(call.in(2), head), n.keys, n.width, n.queries);
      for (; begin < std::min(end, (head + 1) * n.blocks); ++begin) {
        weights.compute(begin % n.blocks);
        multiply_by<T>({weights.rows,
                        n.width,
                        weights.seen,
                        weights.matrix(),
                        {},
                        matrix_in<T>(call.out(), head).from(weights.first, 0)},
                       values.panels());
      }
    }
  });
}

// A head stays on one thread, because all its blocks add to the gradients of its keys and values.
template <class T>
void gradients_of_head(const KernelCall& call, const AttentionSizes& n, int64_t head) {
  const auto in = [&](std::size_t i) { return matrix_in<const T>(call.in(i), head); };
  const auto out = [&](std::size_t i) { return matrix_in<T>(call.out(i), head); };
  Weights<T> weights(call, n, head);
  const RightSide<T> keys(in(1), n.keys, n.depth, n.queries);
  const RightSide<T> values(in(2).transposed(), n.width, n.keys, n.queries);
  const Scratch<T> slopes(queries_per_block * n.stride);
  const Matrix<const T> d_scores{slopes.data(), n.stride, 1};
  const auto scale = static_cast<T>(call.attributes.as<AttentionAttributes>().scale);
  std::fill_n(out(1).data, n.keys * n.depth, T{0});
  std::fill_n(out(2).data, n.keys * n.width, T{0});
  for (int64_t block = 0; block < n.blocks; ++block) {
    weights.compute(block);
    const int64_t rows = weights.rows;
    const Matrix<const T> dy = in(3).from(weights.first, 0);
    weights.with_keys(dy, n.width, values, slopes.data());
    for (int64_t row = 0; row < rows; ++row) {
      T* slope = &slopes[row * n.stride];
      loops<T>().softmax_grad(weights.matrix().at(row, 0), slope, weights.seen, scale, slope);
    }
    multiply_by<T>({rows, n.depth, weights.seen, d_scores, {}, out(0).from(weights.first, 0)},
                   keys.panels());
    multiply<T>({weights.seen, n.depth, rows, d_scores.transposed(), in(0).from(weights.first, 0),
                 out(1), true});
    multiply<T>({weights.seen, n.width, rows, weights.matrix().transposed(), dy, out(2), true});
  }
}

template <class T>
void attend_backwards(const KernelCall& call) {
  const AttentionSizes n(call);
  parallel_for(n.heads, grain_for(2 * n.blocks * n.work_per_block()),
               [&](int64_t begin, int64_t end) {
                 for (int64_t head = begin; head < end; ++head) {
                   gradients_of_head<T>(call, n, head);
                 }
               });
}

constexpr Kernel attention_table[] = {
    {"Attention", by_float_type<attend<float>, attend<double>>},
    {"AttentionGrad", by_float_type<attend_backwards<float>, attend_backwards<double>>},
};

}  // namespace

std::span<const Kernel> attention_kernels() { return attention_table; }

}  // namespace reel::detail::host
