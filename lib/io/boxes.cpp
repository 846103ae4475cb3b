#include "io/boxes.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/fail.hpp"
#include "core/backend.hpp"
#include "core/strings.hpp"
#include "io/limits.hpp"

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

  // Neither may be empty.
  bool overlaps(const Box& other) const {
    bool all = true;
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

// Sorted along an axis that is cut, a box needs comparing only with those that start within it. For
// cuts along one axis that is none.
void require_apart(std::vector<Box> boxes, const Shape& whole) {
  std::erase_if(boxes, [](const Box& box) { return box.shape.size() == 0; });
  if (boxes.size() < 2) return;
  int axis = 0;
  while (axis < whole.rank() && boxes[0].shape[axis] == whole[axis]) ++axis;
  if (axis == whole.rank()) fail<DataLoss>("its parts overlap");
  std::ranges::sort(boxes, {}, [&](const Box& box) { return box.start[axis]; });
  std::int64_t compared = 0;
  for (auto box = boxes.begin(); box != boxes.end(); ++box) {
    const std::int64_t end = box->start[axis] + box->shape[axis];
    for (auto later = box + 1; later != boxes.end() && later->start[axis] < end; ++later) {
      if (box->overlaps(*later)) fail<DataLoss>("its parts overlap");
      if (++compared > most_compared_parts) fail<DataLoss>("it has too many parts to check");
    }
  }
}

std::vector<Box> tiling(const std::vector<schema::TensorBox>& stored, const Shape& whole) {
  std::vector<Box> boxes;
  boxes.reserve(stored.size());
  for (const schema::TensorBox& each : stored) boxes.push_back(box_within(each, whole));
  require_apart(boxes, whole);
  std::int64_t covered = 0;
  for (const Box& box : boxes) covered += box.shape.size();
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
