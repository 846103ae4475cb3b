// Attention in float32 and float64 is products and a softmax, on a piece of the scores at a time.
// FlashAttention goes to cuDNN, unless reel's own kernels are faster or it refuses.
#include "attention.hpp"

#include <algorithm>

#include "gpu.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

using Piece = std::span<const Array>;

// As many of `count` as make equal pieces of at most `most`.
std::int64_t even_share(std::int64_t count, std::int64_t most) {
  const std::int64_t pieces = (count - 1) / std::max<std::int64_t>(most, 1) + 1;
  return (count - 1) / pieces + 1;
}

Array part_along(const Array& array, int axis, std::int64_t first, std::int64_t count) {
  Shape shape = array.shape;
  shape.set(axis, count);
  return view_of(array, shape, {array.strides, first * array.strides[axis]});
}

void cut_from(int axis, const std::vector<Array>& arrays, std::int64_t scores, std::int64_t most,
              FunctionRef<void(Piece)> visit) {
  if (scores <= most || axis == arrays[0].rank() - 2) {
    return visit(arrays);
  }
  const std::int64_t extent = arrays[0].shape[axis];
  const std::int64_t step = even_share(extent, most / (scores / extent));
  for (std::int64_t first = 0; first < extent; first += step) {
    const std::int64_t count = std::min(step, extent - first);
    std::vector<Array> parts = arrays;
    for (Array& part : parts) {
      part = part.shape[axis] == 1 ? part : part_along(part, axis, first, count);
    }
    cut_from(axis + 1, parts, scores / extent * count, most, visit);
  }
}

// Some queries of a piece: all of them, unless it is one matrix with too many scores.
struct QueryBand {
  Array of(const Array& array) const { return part_along(array, array.rank() - 2, first, count); }

  std::int64_t first;
  std::int64_t count;
};

// A piece holds the inputs and then the outputs.
void for_each_band(const KernelCall& call, FunctionRef<void(Piece, QueryBand)> visit) {
  // Enough to keep all processors busy for far longer than a launch takes.
  const std::int64_t most = std::int64_t{Gpu::current().processors} << 18;
  std::vector<Array> arrays;
  for (const auto group : {call.inputs, call.outputs}) {
    for (const Array* array : group) {
      arrays.push_back(*array);
    }
  }
  const std::int64_t queries = call.in(0).shape[-2];
  const std::int64_t keys = call.in(1).shape[-2];
  const std::int64_t step = even_share(queries, most / keys);
  for_each_piece(arrays, queries * keys, most, [&](Piece piece) {
    for (std::int64_t first = 0; first < queries; first += step) {
      visit(piece, {first, std::min(step, queries - first)});
    }
  });
}

Temporary scores_of(const Array& queries, const Array& keys) {
  Shape shape = queries.shape;
  shape.set(-1, keys.shape[-2]);
  Temporary scores(queries.dtype, shape);
  multiply(queries, keys, {false, true}, scores);
  return scores;
}

Temporary weights_of(Piece piece, QueryBand band, AttentionAttributes how) {
  Temporary scores = scores_of(band.of(piece[0]), piece[1]);
  if (how.causal && band.first > 0) {
    scale_and_hide_later(scores, how.scale, band.first);
    how = {1, false};
  }
  weigh_scores(scores, how);
  return scores;
}

// A product whose left side is zero for hidden keys.
void multiply_seen(AttentionAttributes how, const Array& a, const Array& b, MatmulAttributes turned,
                   const Array& out) {
  how.causal ? multiply_no_nan(a, b, turned, out) : multiply(a, b, turned, out);
}

void attention(const KernelCall& call) {
  const auto how = call.attributes.as<AttentionAttributes>();
  for_each_band(call, [&](Piece piece, QueryBand band) {
    multiply_seen(how, weights_of(piece, band, how), piece[2], {}, band.of(piece[3]));
  });
}

// Each band adds to the gradients of all keys and values.
void gather_from_band(AttentionAttributes how, const Array& scores, const Array& rows,
                      QueryBand band, const Array& total) {
  if (band.first == 0) {
    return multiply_seen(how, scores, band.of(rows), {true, false}, total);
  }
  const Temporary share(total.dtype, total.shape);
  multiply_seen(how, scores, band.of(rows), {true, false}, share);
  Finish{.addend = &share}.apply_to(total);
}

void attention_grad(const KernelCall& call) {
  const auto how = call.attributes.as<AttentionAttributes>();
  for_each_band(call, [&](Piece piece, QueryBand band) {
    const Temporary weights = weights_of(piece, band, how);
    const Temporary d_scores = scores_of(band.of(piece[3]), piece[2]);
    if (how.causal) {
      clear_unused_weights(weights, band.of(piece[3]));
    }
    unweigh_scores(weights, d_scores, how.scale);
    multiply_seen(how, d_scores, piece[1], {}, band.of(piece[4]));
    gather_from_band(how, d_scores, piece[0], band, piece[5]);
    gather_from_band(how, weights, piece[3], band, piece[6]);
  });
}

Array heads_first(const Array& array) { return permuted(array, std::array{0, 2, 1, 3}); }

// The mask, if there is one, is input `mask_at`.
AttentionCall flash_call(const KernelCall& call, std::size_t mask_at, const Array& y,
                         const Array& log_sums) {
  Array sums = log_sums;
  sums.lay_out({log_sums.shape[0], log_sums.shape[1], log_sums.shape[2], 1});
  std::optional<Array> mask;
  if (call.inputs.size() > mask_at) {
    Shape scores = sums.shape;
    scores.set(3, call.in(1).shape[2]);
    mask = view_of(call.in(mask_at), scores, {broadcast_strides(call.in(mask_at), scores)});
  }
  return {call.attributes.as<AttentionAttributes>(),
          call.in(0),
          call.in(1),
          call.in(2),
          mask,
          heads_first(y),
          sums};
}

// cuDNN compiles a kernel for each shape, and works on tiles of 64 queries and keys or more.
bool suits_cudnn(const AttentionCall& call, std::int64_t fewest_queries) {
  constexpr std::int64_t fewest_scores = 1 << 15;
  return item_size(call.query.dtype) == 2 && call.query.shape[2] >= fewest_queries &&
         call.key.shape[2] > 1 && call.scores() >= fewest_scores;
}

void flash_attention(const KernelCall& call) {
  // Fewer are being decoded, and then the keys are likely to be one more at each call.
  constexpr std::int64_t fewest_queries = 9;
  const AttentionCall own = flash_call(call, 3, call.out(0), call.out(1));
  if (!suits_cudnn(own, fewest_queries) || !attend_by_cudnn(own)) {
    attend_by_rows(own);
  }
}

void flash_attention_grad(const KernelCall& call) {
  const Dense log_sums(call.in(5));
  AttentionCall own = flash_call(call, 6, call.in(4), log_sums);
  own.dy = heads_first(call.in(3));
  own.d_query = heads_first(call.out(0));
  own.d_key = heads_first(call.out(1));
  own.d_value = heads_first(call.out(2));
  if (!suits_cudnn(own, 2) || !attention_gradients_by_cudnn(own)) {
    return attention_gradients_by_rows(own);
  }
  mend_attention_gradients(own);
}

void packed_attention_grad(const KernelCall& call) {
  const Array& whole = call.out();
  const Array& query = call.in(0);
  const Shape shape{query.shape[0], query.shape[2], query.shape[1], query.shape[3]};
  const auto part = [&](std::int64_t number) {
    return view_of(
        whole, shape,
        {{whole.strides[0], whole.strides[1], shape[3], 1}, number * shape[2] * shape[3]});
  };
  const std::array parts{part(0), part(1), part(2)};
  const std::array outputs{parts.data(), &parts[1], &parts[2]};
  flash_attention_grad({call.inputs, outputs, call.attributes, call.context, call.prepared});
}

constexpr Kernel attention_table[] = {
    {"Attention", attention},
    {"AttentionGrad", attention_grad},
    {"FlashAttention", flash_attention},
    {"FlashAttentionGrad", flash_attention_grad},
    {"PackedAttentionGrad", packed_attention_grad},
};

}  // namespace

void for_each_piece(const std::vector<Array>& arrays, std::int64_t each, std::int64_t most,
                    FunctionRef<void(std::span<const Array>)> visit) {
  const Array& query = arrays[0];
  cut_from(0, arrays, query.size / (query.shape[-2] * query.shape[-1]) * each, most, visit);
}

std::span<const Kernel> attention_kernels() { return attention_table; }

}  // namespace reel::detail::gpu
