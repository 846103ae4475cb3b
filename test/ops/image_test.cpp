// Results that TensorFlow gives.
#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE("non-max suppression keeps the best of overlapping boxes") {
  const Tensor left = tensor({{0.F}, {0.1F}, {-0.1F}, {10.F}, {10.1F}, {100.F}});
  const Tensor boxes = left * tensor({0.F, 1.F, 0.F, 1.F}) + tensor({0.F, 0.F, 1.F, 1.F});
  const Tensor scores = tensor({0.9, 0.75, 0.6, 0.95, 0.5, 0.3});
  CHECK(same(image::non_max_suppression(boxes, scores, 9), tensor({3, 0, 5})));
  CHECK(same(image::non_max_suppression(flip(boxes, 1)(Slice{}, tensor({1, 0, 3, 2})), scores, 2),
             tensor({3, 0})));
  CHECK(same(image::non_max_suppression(boxes, scores, 9, {.min_score = 0.3}), tensor({3, 0})));

  const auto staying = [](const Tensor& given) {
    return image::non_max_suppression(given, ones({given.shape()[0]}), 9);
  };
  CHECK(same(staying(tensor({{0, 0, 1, 2}, {0, 0, 1, 1}, {0, 0, 1, 2}}, float32)), tensor({0, 1})));
  CHECK(same(staying(ones({2, 4})), tensor({0, 1})));
  CHECK(same(staying(ones({0, 4})), zeros({0}, int32)));
  CHECK(refuses([&] { image::non_max_suppression(boxes, scores, 9, {1.5}); },
                "from 0 to 1, got 1.5"));
  CHECK(refuses([&] { image::non_max_suppression(boxes, scores, -1); }, "the limit cannot be -1"));

  const InGraph opened;
  const Variable limit(tensor(1));
  const Tensor chosen = image::non_max_suppression(boxes, scores, limit);
  CHECK(chosen.shape() == Shape{unknown});
  opened.session.assign(limit, tensor(2));
  CHECK(same(opened.session.run(chosen), tensor({3, 0})));
}

TEST_CASE("resizing has three grids") {
  const auto widened = [](std::int64_t width, const image::ResizeOptions& options) {
    return reshape(image::resize(tensor({{{0}, {10}}}, uint8), {1, width}, options), {-1});
  };
  CHECK(same(widened(4, {}), tensor({0, 5, 10, 10}, float32)));
  CHECK(near(widened(4, {.grid = image::Grid::corners}), tensor({0., 3.333333, 6.666667, 10.})));
  CHECK(near(widened(4, {.grid = image::Grid::half_pixel}), tensor({0., 2.5, 7.5, 10.})));
  CHECK(same(widened(5, {image::Method::nearest}), tensor({0, 0, 0, 10, 10}, uint8)));
  CHECK(refuses([&] { widened(0, {}); }, "image::resize: the size must be positive"));
}

TEST_CASE("crops, patches and statistics of a ramp") {
  const Tensor ramp = reshape(arange(16.F), {1, 4, 4, 1});
  CHECK(near(squeeze(image::glimpse(ramp, zeros({1, 2}), {2, 2})), tensor({{5, 6}, {9, 10}})));
  CHECK(near(patches(ramp, 2, {.strides = 2})(0, 0), tensor({{0, 1, 4, 5}, {2, 3, 6, 7}})));
  CHECK(near(
      squeeze(image::crop_and_resize(ramp, tensor({{0.F, 0.F, 1.F, 1.F}}), tensor({0}), {3, 3})),
      tensor({{0., 1.5, 3.}, {6., 7.5, 9.}, {12., 13.5, 15.}})));
  CHECK(near(squeeze(image::crop_or_pad(ramp, {2, 5})),
             tensor({{4, 5, 6, 7, 0}, {8, 9, 10, 11, 0}})));
  CHECK(near(image::total_variation(cast(ramp(0), uint8)), 60));
  CHECK(near(image::standardize(ramp)(0, 0, 0, 0), -1.626978));
  CHECK(same(image::standardize(ones({2, 2, 1})), zeros({2, 2, 1})));
}

TEST_CASE("white stays white between types") {
  CHECK(near(image::convert(tensor({0, 128, 255}, uint8), float32), tensor({0., 0.501961, 1.})));
  CHECK(same(image::convert(tensor({0., 0.5, 1.}), uint8), tensor({0, 127, 255}, uint8)));
  CHECK(same(image::convert(tensor({1, 255}, uint8), uint16), tensor({256, 65280}, uint16)));
  CHECK(same(image::convert(tensor({-300, 128, 32767}, int16), uint8), tensor({0, 1, 255}, uint8)));
}

TEST_CASE_METHOD(InGraph, "image ops keep the extents that a graph knows") {
  const Tensor x = placeholder(float32, {unknown, 8, 6, 4});
  const Tensor boxes = placeholder(float32, {5, 4});
  CHECK(image::resize(x, {3, 5}).shape() == Shape{unknown, 3, 5, 4});
  CHECK(image::crop_or_pad(x, {3, 9}).shape() == Shape{unknown, 3, 9, 4});
  CHECK(image::glimpse(x, placeholder(float32, {unknown, 2}), {2, 3}).shape() ==
        Shape{unknown, 2, 3, 4});
  CHECK(image::crop_and_resize(x, boxes, zeros({5}, int32), {2, 3}).shape() == Shape{5, 2, 3, 4});
  CHECK(conv_transpose(x, ones({3, 3, 7, 4}), {2, Padding::same}).shape() ==
        Shape{unknown, 16, 12, 7});
  CHECK(space_to_depth(x, 2).shape() == Shape{unknown, 4, 3, 16});
  CHECK(depth_to_space(x, 2).shape() == Shape{unknown, 16, 12, 1});
  CHECK(group_norm(x, 2, ones({4}), ones({4})).shape() == x.shape());
  CHECK(local_response_norm(x).shape() == x.shape());
  CHECK(einsum("bhwc,dc->bdhw", {x, boxes}).shape() == Shape{unknown, 5, 8, 6});
  CHECK(diag(x).shape() == Shape{unknown, 8, 6, 4, 4});
  CHECK(svd(x).vh.shape() == Shape{unknown, 8, 4, 4});
}

}  // namespace reel::test
