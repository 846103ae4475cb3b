#include "io/tensor_value.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <reel/shaping.hpp>

#include "base/fail.hpp"
#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/placement.hpp"
#include "core/rows.hpp"
#include "core/strings.hpp"
#include "io/limits.hpp"

namespace reel::detail {
namespace {

// In the order of DType.
struct TypeCode {
  DType dtype;
  schema::DataType code;
};

constexpr TypeCode type_codes[] = {
    {boolean, schema::DT_BOOL},
    {int8, schema::DT_INT8},
    {int16, schema::DT_INT16},
    {int32, schema::DT_INT32},
    {int64, schema::DT_INT64},
    {uint8, schema::DT_UINT8},
    {uint16, schema::DT_UINT16},
    {uint32, schema::DT_UINT32},
    {uint64, schema::DT_UINT64},
    {float16, schema::DT_HALF},
    {bfloat16, schema::DT_BFLOAT16},
    {float32, schema::DT_FLOAT},
    {float64, schema::DT_DOUBLE},
    {DType::variant, schema::DT_VARIANT},
    {DType::string, schema::DT_STRING},
    {DType::complex64, schema::DT_COMPLEX64},
    {DType::complex128, schema::DT_COMPLEX128},
};
static_assert(std::size(type_codes) == dtype_count);

// Calls `use` with the list that holds elements of `dtype`.
template <class Use>
auto with_listed(const schema::TensorValue& stored, DType dtype, const Use& use) {
  if (dtype == float32) {
    return use(stored.float_val());
  }
  if (dtype == float64) {
    return use(stored.double_val());
  }
  if (dtype == DType::complex64) {
    return use(stored.scomplex_val());
  }
  if (dtype == DType::complex128) {
    return use(stored.dcomplex_val());
  }
  if (dtype == int64) {
    return use(stored.int64_val());
  }
  if (dtype == uint32) {
    return use(stored.uint32_val());
  }
  if (dtype == uint64) {
    return use(stored.uint64_val());
  }
  if (dtype == boolean) {
    return use(stored.bool_val());
  }
  return use(is_half_type(dtype) ? stored.half_val() : stored.int_val());
}

std::int64_t count_listed(const schema::TensorValue& stored, DType dtype) {
  if (dtype == DType::string) {
    return stored.string_val_size();
  }
  return with_listed(stored, dtype, [](const auto& list) { return list.size(); }) /
         (is_complex(dtype) ? 2 : 1);
}

// A list that is too short repeats its last element, or zero.
Tensor from_list(const schema::TensorValue& stored, const Spec& spec) {
  if (spec.dtype == DType::string) {
    std::vector<std::string> strings(stored.string_val().begin(), stored.string_val().end());
    strings.resize(spec.shape.size(), strings.empty() ? "" : std::string(strings.back()));
    return string_tensor(std::move(strings), spec.shape);
  }
  Tensor result = allocate(spec);
  const std::int64_t parts = is_complex(spec.dtype) ? 2 : 1;
  const std::size_t width = item_size(spec.dtype) / parts;
  with_listed(stored, spec.dtype, [&]<class List>(const List& list) {
    std::array<typename List::value_type, 2> last{};
    for (std::int64_t i = 0; i < result.size() * parts; ++i) {
      auto& value = last[i % parts];
      if (i < list.size()) {
        value = list[static_cast<int>(i)];
      }
      // A narrow element is the low bytes of the listed one.
      std::memcpy(body(result).as<char>() + i * width, &value, std::min(width, sizeof value));
    }
  });
  return result;
}

Tensor from_content(const std::string& content, const Spec& spec) {
  if (spec.dtype == DType::string || content.size() != stored_bytes(spec)) {
    fail<DataLoss>("{} bytes are not the elements of {}", content.size(),
                   describe(spec.dtype, spec.shape));
  }
  Tensor result = allocate(spec);
  std::ranges::copy(content, body(result).as<char>());
  settle_bools(body(result));
  return result;
}

bool is_one_value_repeated(const Body& x) {
  return x.size > 1 && std::ranges::count(x.strides, 0) == x.rank();
}

// Text has only one NaN, so such values are left to the raw form.
bool store_single(const Tensor& one, schema::TensorValue& stored) {
  const std::string_view bytes = bytes_of(one);
  if (bytes.find_first_not_of('\0') == std::string_view::npos) {
    return true;
  }
  if (one.dtype() != float32 || std::isnan(one.item<float>())) {
    return false;
  }
  stored.add_float_val(one.item<float>());
  return true;
}

}  // namespace

schema::DataType type_code(DType dtype) {
  return std::ranges::find(type_codes, dtype, &TypeCode::dtype)->code;
}

std::optional<DType> dtype_for(int code) {
  constexpr int reference = schema::DT_FLOAT_REF - schema::DT_FLOAT;
  const auto* found =
      std::ranges::find(type_codes, code > reference ? code - reference : code, &TypeCode::code);
  return found == std::end(type_codes) ? std::nullopt : std::optional(found->dtype);
}

DType required_dtype(int code) {
  if (const std::optional<DType> dtype = dtype_for(code)) {
    return *dtype;
  }
  const std::string name(schema::DataType_Name(static_cast<schema::DataType>(code)));
  fail<Unimplemented>("reel has no type for TensorFlow's {}",
                      name.empty() ? fmt::format("type {}", code) : name);
}

Shape shape_in(const schema::TensorShape& stored) {
  if (stored.unknown_rank()) {
    return Shape::any();
  }
  if (stored.dim_size() > most_axes) {
    fail<DataLoss>("a shape has {} axes, and the limit is {}", stored.dim_size(), most_axes);
  }
  Shape shape;
  for (const auto& dimension : stored.dim()) {
    shape.push_back(std::max(dimension.size(), unknown));
  }
  return shape;
}

std::uint64_t stored_bytes(const Spec& spec) {
  if (spec.shape.rank() > most_axes) {
    fail<DataLoss>("a shape has {} axes, and the limit is {}", spec.shape.rank(), most_axes);
  }
  auto bytes = static_cast<std::int64_t>(item_size(spec.dtype));
  bool sound = spec.shape.is_known();
  // Zeros are left out, since strides multiply the other extents all the same.
  for (const std::int64_t extent : spec.shape) {
    sound = sound && (extent == 0 || !__builtin_mul_overflow(bytes, extent, &bytes));
  }
  if (!sound) {
    fail<DataLoss>("no tensor has the shape {}", spec.shape);
  }
  return spec.shape.size() == 0 ? 0 : bytes;
}

Tensor elements_in(const schema::TensorValue& stored, const Spec& spec) {
  if (!stored.tensor_content().empty()) {
    return from_content(stored.tensor_content(), spec);
  }
  if (const std::int64_t count = count_listed(stored, spec.dtype); count != spec.shape.size()) {
    fail<DataLoss>("{} values are not the elements of {}", count, describe(spec.dtype, spec.shape));
  }
  return from_list(stored, spec);
}

Tensor tensor_in(const schema::TensorValue& stored) {
  const Spec spec{required_dtype(stored.dtype()), shape_in(stored.tensor_shape())};
  if (spec.dtype == DType::variant) {
    fail<Unimplemented>("reel cannot read a stored variant");
  }
  const std::uint64_t bytes = stored_bytes(spec);
  const std::int64_t count = count_listed(stored, spec.dtype);
  if (!stored.tensor_content().empty() || count >= spec.shape.size()) {
    return elements_in(stored, spec);
  }
  if (count <= 1 && spec.shape.size() > 1) {
    const Unobserved unobserved;
    return broadcast_to(from_list(stored, {spec.dtype, {}}), spec.shape);
  }
  // Each string is an object of its own, and those that are left out copy the last.
  const std::uint64_t elements = bytes / item_size(spec.dtype);
  std::uint64_t each = item_size(spec.dtype);
  if (spec.dtype == DType::string && count > 0) {
    each += sizeof(std::string) + stored.string_val(static_cast<int>(count) - 1).size();
  }
  if (elements > most_message_bytes / each) {
    fail<DataLoss>("{} values cannot stand for {}", count, describe(spec.dtype, spec.shape));
  }
  return from_list(stored, spec);
}

void store_shape(const Shape& shape, schema::TensorShape& stored) {
  stored.set_unknown_rank(!shape.has_rank());
  for (const std::int64_t extent : shape) {
    stored.add_dim()->set_size(extent);
  }
}

void store_tensor(const Tensor& x, schema::TensorValue& stored) {
  stored.set_dtype(type_code(x.dtype()));
  store_shape(x.shape(), *stored.mutable_tensor_shape());
  if (x.dtype() == DType::string) {
    for (std::string& each : strings_of(x)) {
      stored.add_string_val(std::move(each));
    }
    return;
  }
  const Tensor& all = in_memory(x);
  if (is_one_value_repeated(body(all)) &&
      store_single(in_order(share(all, view_of(body(all), {}, {}))), stored)) {
    return;
  }
  if (body(all).bytes() > most_message_bytes) {
    fail<ResourceExhausted>(
        "{} is past protobuf's limit of 2 GB; keep it in a variable and a checkpoint", describe(x));
  }
  stored.set_tensor_content(std::string(bytes_of(in_order(all))));
}

Tensor in_order(const Tensor& x) {
  return moved_to(body(x).contiguous ? alias(x) : dense_copy(x), cpu());
}

void settle_bools(const Array& array) {
  if (array.dtype != boolean) {
    return;
  }
  for (auto& flag : std::span(array.as<std::uint8_t>(), array.size)) {
    flag = flag != 0 ? 1 : 0;
  }
}

}  // namespace reel::detail
