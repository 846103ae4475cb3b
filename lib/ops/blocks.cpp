#include <reel/blocks.hpp>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

enum class Destination : bool { batch, depth };

// The order that takes [batch, (blocks, place in a block) for each spatial axis..., channels] to
// one with the places together, in front of the batch or of the channels.
Tensor places_together(int spatial, Destination destination) {
  const Tensor blocks = arange(1, 2 * spatial, 2);
  const Tensor batch = tensor({0});
  const Tensor channels = tensor({2 * spatial + 1});
  return destination == Destination::batch ? concat({blocks + 1, batch, blocks, channels})
                                           : concat({batch, blocks, blocks + 1, channels});
}

int first_place(int spatial, Destination destination) {
  return destination == Destination::batch ? 0 : spatial + 1;
}

Tensor from_space(std::string_view function, Tensor x, const PerAxis& block,
                  Destination destination) {
  return composed(function, [&] {
    const int spatial = known_rank(x, 3) - 2;
    const Shape sizes = block.expand(spatial);
    std::vector<Tensor> extents{extent_of(x, 0)};
    for (int axis = 1; axis <= spatial; ++axis) {
      extents.insert(extents.end(),
                     {divided_extent(x, axis, sizes[axis - 1]), tensor(sizes[axis - 1])});
    }
    extents.push_back(extent_of(x, -1));
    x = reshape(x, stack(extents));
    return merge_axes(transpose(x, places_together(spatial, destination)),
                      first_place(spatial, destination), spatial + 1);
  });
}

Tensor to_space(std::string_view function, Tensor x, const PerAxis& block, Destination source) {
  return composed(function, [&] {
    const int spatial = known_rank(x, 3) - 2;
    const Shape sizes = block.expand(spatial);
    const int first = first_place(spatial, source);
    x = split_axis(x, first, sizes.size());
    x = reshape(x,
                joined({extents_of(x, 0, first), Sizes(sizes).tensor(), extents_of(x, first + 1)}));
    x = transpose(x, argsort(places_together(spatial, source)));
    for (int axis = 1; axis <= spatial; ++axis) x = merge_axes(x, axis, 2);
    return x;
  });
}

}  // namespace

Tensor space_to_depth(const Tensor& x, const PerAxis& block) {
  return from_space("space_to_depth", x, block, Destination::depth);
}

Tensor depth_to_space(const Tensor& x, const PerAxis& block) {
  return to_space("depth_to_space", x, block, Destination::depth);
}

Tensor space_to_batch(const Tensor& x, const PerAxis& block) {
  return from_space("space_to_batch", x, block, Destination::batch);
}

Tensor batch_to_space(const Tensor& x, const PerAxis& block) {
  return to_space("batch_to_space", x, block, Destination::batch);
}

}  // namespace reel
