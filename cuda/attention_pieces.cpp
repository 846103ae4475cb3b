// Attention as products and a softmax, on a bounded piece of the scores at a time.
#include <algorithm>

#include "attention.hpp"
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

// Calls `visit` for bands in row-major order: some whole matrices, or some queries of one.
void for_each_band(const AttentionArrays& all, bool is_gradient,
                   FunctionRef<void(const QueryBand&)> visit) {
  // Enough to keep all processors busy for far longer than a launch takes.
  const std::int64_t most = std::int64_t{Gpu::current().processors} << 18;
  QueryBand band{all};
  AttentionArrays& own = band.arrays;
  // Those with a row for each query come first.
  std::vector<Array*> members{&own.query, is_gradient ? &own.dy : &own.y};
  if (is_gradient) members.push_back(&own.d_query);
  for (std::optional<Array>* scores : {&own.mask, &own.bias, &own.d_bias}) {
    if (*scores) members.push_back(&**scores);
  }
  const std::size_t by_query = members.size();
  members.insert(members.end(), {&own.key, &own.value});
  if (is_gradient) members.insert(members.end(), {&own.d_key, &own.d_value});
  std::vector<Array> whole(members.size());
  std::ranges::transform(members, whole.begin(), [](const Array* member) { return *member; });

  const std::int64_t step = even_share(all.queries, most / all.keys);
  for_each_piece(whole, all.queries * all.keys, most, [&](Piece piece) {
    for (band.first_query = 0; band.first_query < all.queries; band.first_query += step) {
      const std::int64_t count = std::min(step, all.queries - band.first_query);
      for (std::size_t i = 0; i < piece.size(); ++i) {
        *members[i] = i < by_query && piece[i].shape[-2] > 1
                          ? part_along(piece[i], piece[i].rank() - 2, band.first_query, count)
                          : piece[i];
      }
      visit(band);
      band.first_row += own.query.size / own.query.shape[-1];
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

// Sets `out` to a product whose left side is zero for hidden keys, or adds that to it.
void multiply_seen(const AttentionArrays& all, const Array& a, const Array& b,
                   MatmulAttributes transposed, const Array& out, bool adds = false) {
  const auto into = [&](const Array& target) {
    all.how.hides_keys() ? multiply_no_nan(a, b, transposed, target)
                         : multiply(a, b, transposed, target);
  };
  if (out.contiguous && !adds) {
    return into(out);
  }
  const Temporary product(out.dtype, out.shape);
  into(product);
  if (adds) {
    const Dense earlier(out);
    Finish{.addend = &earlier}.apply_to(product);
  }
  copy_within(product, out);
}

}  // namespace

void attend_in_pieces(const AttentionArrays& all) {
  for_each_band(all, false, [](const QueryBand& band) {
    const AttentionArrays& own = band.arrays;
    const Temporary weights = scores_of(own.query, own.key);
    weigh_scores(band, weights);
    multiply_seen(own, weights, own.value, {}, own.y);
  });
}

void attention_gradients_in_pieces(const AttentionArrays& all) {
  if (all.d_bias) clear(*all.d_bias);
  for_each_band(all, true, [](const QueryBand& band) {
    const AttentionArrays& own = band.arrays;
    const Temporary weights = scores_of(own.query, own.key);
    const Temporary slopes = scores_of(own.dy, own.value);
    unweigh_scores(band, weights, slopes);
    const bool adds = band.first_query > 0;
    multiply_seen(own, slopes, own.key, {}, own.d_query);
    multiply_seen(own, slopes, own.query, {true, false}, own.d_key, adds);
    multiply_seen(own, weights, own.dy, {true, false}, own.d_value, adds);
  });
}

void for_each_piece(const std::vector<Array>& arrays, std::int64_t each, std::int64_t most,
                    FunctionRef<void(std::span<const Array>)> visit) {
  const Array& query = arrays[0];
  cut_from(0, arrays, query.size / (query.shape[-2] * query.shape[-1]) * each, most, visit);
}

}  // namespace reel::detail::gpu
