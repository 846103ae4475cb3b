// The elements of a model's tensors, in each of the ways that a file may hold them.
#include <charconv>

#include <reel/strings.hpp>

#include "core/limits.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "trace/formats/onnx/stored_model.hpp"

namespace reel::detail::onnx {
namespace {

Shape extents_in(const google::protobuf::RepeatedField<std::int64_t>& dims) {
  if (dims.size() > most_axes) {
    fail<DataLoss>("{} axes are past the limit of {}", dims.size(), most_axes);
  }
  return Shape(std::span(dims.data(), dims.size()));
}

// The bytes of `count` elements. Those of fewer than 8 bits follow each other, the lowest first.
std::uint64_t packed_bytes(const FileType& type, std::int64_t count) {
  return count / 8 * type.bits + (count % 8 * type.bits + 7) / 8;
}

Tensor unpacked(const Tensor& bytes, int bits, const Shape& shape) {
  if (bits == 8) return reshape(bytes, shape);
  Tensor codes = allocate({uint8, shape});
  const auto* from = body(bytes).as<std::uint8_t>();
  auto* to = body(codes).as<std::uint8_t>();
  for (std::int64_t i = 0, count = codes.size(); i < count; ++i) {
    const std::int64_t bit = i * bits;
    const unsigned next = bit % 8 + bits > 8 ? from[bit / 8 + 1] : 0;
    to[i] = static_cast<std::uint8_t>((from[bit / 8] | next << 8U) >> bit % 8);
  }
  return codes;
}

Tensor from_bytes(const void* data, std::uint64_t bytes, const Spec& spec) {
  if (bytes != stored_bytes(spec)) {
    fail<DataLoss>("it has {} bytes of data, but {} takes {}", bytes,
                   describe(spec.dtype, spec.shape), stored_bytes(spec));
  }
  Tensor result = allocate(spec);
  std::copy_n(static_cast<const char*>(data), bytes, body(result).as<char>());
  settle_bools(body(result));
  return result;
}

// Each number of a list holds the bits of one element, or of a byte of narrow ones.
template <class List>
Tensor from_list(const List& numbers, const Spec& spec) {
  const std::size_t each = std::min(item_size(spec.dtype), sizeof(numbers[0]));
  std::string bytes;
  bytes.reserve(numbers.size() * each);
  for (const auto number : numbers) bytes.append(reinterpret_cast<const char*>(&number), each);
  return from_bytes(bytes.data(), bytes.size(), spec);
}

Tensor from_message(const TensorProto& stored, const Spec& spec) {
  if (!stored.float_data().empty()) return from_list(stored.float_data(), spec);
  if (!stored.double_data().empty()) return from_list(stored.double_data(), spec);
  if (!stored.int32_data().empty()) return from_list(stored.int32_data(), spec);
  if (!stored.int64_data().empty()) return from_list(stored.int64_data(), spec);
  if (!stored.uint64_data().empty()) return from_list(stored.uint64_data(), spec);
  return from_bytes(stored.raw_data().data(), stored.raw_data().size(), spec);
}

std::uint64_t number_in(const Entry& entry) {
  std::uint64_t number = 0;
  const char* last = entry.value().data() + entry.value().size();
  const auto [end, error] = std::from_chars(entry.value().data(), last, number);
  if (error != std::errc() || end != last) {
    fail<DataLoss>("the {} of its data is {:?}, not a number", entry.key(), entry.value());
  }
  return number;
}

}  // namespace

StoredModel::Place StoredModel::place_of(const TensorProto& stored, std::uint64_t bytes) const {
  if (stored.data_location() != 1 && !stored.has_left_at()) return {};
  if (!own_) fail<FailedPrecondition>("its data is in another file; load the model by its path");
  Place place{&*own_, stored.left_at()};
  std::uint64_t length = stored.left_bytes();
  if (stored.data_location() == 1) {
    place = {};
    length = bytes;
    for (const Entry& entry : stored.external_data()) {
      if (entry.key() == "location") place.file = &external_.at(entry.value());
      if (entry.key() == "offset") place.offset = number_in(entry);
      // Some writers put 0 for all that the tensor takes.
      if (entry.key() == "length" && number_in(entry) != 0) length = number_in(entry);
    }
    if (place.file == nullptr) fail<DataLoss>("its data is external, but has no location");
  }
  if (length != bytes) {
    fail<DataLoss>("it has {} bytes of data, but its type and shape take {}", length, bytes);
  }
  if (place.offset > place.file->size() || bytes > place.file->size() - place.offset) {
    fail<DataLoss>("its data lies past the end of {}, which has {} bytes; is that cut short?",
                   place.file->path().filename().string(), place.file->size());
  }
  return place;
}

Spec StoredModel::spec_of(const TensorProto& stored) const {
  if (stored.data_type() == TensorProto::UNDEFINED) fail<DataLoss>("it has no element type");
  const FileType& type = file_type(stored.data_type());
  Spec spec{type.dtype, extents_in(stored.dims())};
  stored_bytes(spec);
  place_of(stored, packed_bytes(type, spec.shape.size()));
  return spec;
}

Tensor StoredModel::tensor_in(const TensorProto& stored) const {
  const Unobserved unobserved;
  const Spec spec = spec_of(stored);
  const FileType& type = file_type(stored.data_type());
  if (spec.dtype == DType::string) {
    if (stored.string_data_size() != spec.shape.size()) {
      fail<DataLoss>("it has {} strings, but its shape is {}", stored.string_data_size(),
                     spec.shape);
    }
    return string_tensor({stored.string_data().begin(), stored.string_data().end()}, spec.shape);
  }
  // In a list, each 6-bit element has a number of its own.
  const int bits = type.bits == 6 && !stored.int32_data().empty() ? 8 : type.bits;
  const std::uint64_t bytes =
      bits == type.bits ? packed_bytes(type, spec.shape.size()) : spec.shape.size();
  const Spec held = type.is_narrow() ? Spec{uint8, {static_cast<std::int64_t>(bytes)}} : spec;
  const Place place = place_of(stored, bytes);
  const Tensor elements =
      place.file != nullptr ? place.file->tensor(place.offset, held) : from_message(stored, held);
  return type.is_narrow() ? decoded(type, unpacked(elements, bits, spec.shape)) : elements;
}

Tensor StoredModel::tensor_in(const SparseTensorProto& stored) const {
  const Unobserved unobserved;
  const Tensor values = tensor_in(stored.values());
  const Tensor indices = tensor_in(stored.indices());
  const Spec spec{values.dtype(), extents_in(stored.dims())};
  stored_bytes(spec);
  const Tensor empty = zeros(spec.shape, spec.dtype);
  return indices.rank() == 1 ? reshape(scatter(flatten(empty, 0), indices, values), spec.shape)
                             : scatter_nd(empty, indices, values);
}

}  // namespace reel::detail::onnx
