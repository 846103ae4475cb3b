#include "io/boxes.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/strings.hpp"

namespace reel::detail {
namespace {

// Big-endian in as few bytes as can be, of which as many leading bits are flipped.
void put_ordered(std::string& key, std::int64_t number) {
  const auto magnitude = static_cast<std::uint64_t>(number < 0 ? ~number : number);
  const int bytes = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  for (int i = 0; i < bytes; ++i) {
    const int flipped = std::clamp(bytes - 8 * i, 0, 8);
    key += static_cast<char>((number >> std::min(8 * (bytes - 1 - i), 63)) ^ (0xFF00 >> flipped));
  }
}

struct Box {
  Dims start;
  Shape shape;

  bool overlaps(const Box& other) const {
    bool all = shape.size() != 0 && other.shape.size() != 0;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      all = all && start[axis] < other.start[axis] + other.shape[axis] &&
            other.start[axis] < start[axis] + shape[axis];
    }
    return all;
  }
};

Box box_within(const schema::TensorBox& stored, const Shape& whole) {
  if (stored.extent_size() != whole.rank()) {
    fail<DataLoss>("a part has another rank than the whole");
  }
  Box box;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const auto& extent = stored.extent(axis);
    const std::int64_t length =
        extent.has_length() && extent.length() != -1 ? extent.length() : whole[axis];
    if (extent.start() < 0 || length < 0 || length > whole[axis] - extent.start()) {
      fail<DataLoss>("a part lies outside the whole, of shape {}", whole);
    }
    box.start.push_back(extent.start());
    box.shape.push_back(length);
  }
  return box;
}

std::vector<Box> tiling(const std::vector<schema::TensorBox>& stored, const Shape& whole) {
  std::vector<Box> boxes;
  std::int64_t covered = 0;
  for (const schema::TensorBox& each : stored) {
    const Box box = box_within(each, whole);
    if (std::ranges::any_of(boxes, [&](const Box& earlier) { return box.overlaps(earlier); })) {
      fail<DataLoss>("its parts overlap");
    }
    covered += boxes.emplace_back(box).shape.size();
  }
  if (covered != whole.size()) fail<DataLoss>("some of its parts are missing");
  return boxes;
}

}  // namespace

std::string key_of_box(std::string_view name, const schema::TensorBox& box) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xFF') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
  key += box.extent().empty() ? std::string(1, '\0')
                              : std::string{'\1', static_cast<char>(box.extent_size())};
  for (const auto& extent : box.extent()) {
    put_ordered(key, extent.start());
    put_ordered(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

Tensor joined_boxes(const Spec& whole, const std::vector<schema::TensorBox>& boxes,
                    FunctionRef<Tensor(std::size_t i, const Spec& part)> read) {
  const std::vector<Box> places = tiling(boxes, whole.shape);
  if (places.size() == 1) return read(0, whole);

  const bool of_strings = whole.dtype == DType::string;
  std::vector<Tensor> pointed_to;
  Tensor result = allocate({of_strings ? uint64 : whole.dtype, whole.shape});
  const Body& all = body(result);
  for (std::size_t i = 0; i < places.size(); ++i) {
    const Tensor part = read(i, {whole.dtype, places[i].shape});
    const std::int64_t offset = std::inner_product(all.strides.begin(), all.strides.end(),
                                                   places[i].start.begin(), std::int64_t{0});
    cpu_backend().copy(as_numbers(body(part)), view_of(all, part.shape(), {all.strides, offset}));
    if (of_strings) pointed_to.push_back(part);
  }
  return of_strings ? own_strings(all) : result;
}

}  // namespace reel::detail
