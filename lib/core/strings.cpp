#include "core/strings.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "core/backend.hpp"

namespace reel {
namespace detail {
namespace {

struct StringStorage : BufferHeader {
  std::vector<std::string> strings;
  std::vector<const std::string*> pointers;
};

std::vector<std::string> strings_behind(const Array& pointers) {
  std::vector<const std::string*> in_order(pointers.size);
  Array dense = as_numbers(pointers);
  dense.lay_out(pointers.shape);
  dense.data = static_cast<void*>(in_order.data());
  cpu_backend().copy(as_numbers(pointers), dense);
  std::vector<std::string> strings(in_order.size());
  std::ranges::transform(in_order, strings.begin(), [](const std::string* each) { return *each; });
  return strings;
}

}  // namespace

Array as_numbers(Array array) {
  if (array.dtype == DType::string) array.dtype = uint64;
  return array;
}

Tensor own_strings(const Array& pointers) {
  return string_tensor(strings_behind(pointers), pointers.shape);
}

}  // namespace detail

using namespace detail;

Tensor string_tensor(std::string value) { return string_tensor({std::move(value)}, {}); }

Tensor string_tensor(std::vector<std::string> values, const Shape& shape) {
  Shape full = shape;
  if (const auto* free = std::ranges::find(shape, unknown); free != shape.end()) {
    const auto axis = static_cast<int>(free - shape.begin());
    full.set(axis, 1);
    full.set(axis, std::ssize(values) / std::max<std::int64_t>(full.size(), 1));
  }
  if (!full.is_known() || full.size() != std::ssize(values)) {
    fail("string_tensor: {} strings do not fill shape {}", values.size(), shape);
  }
  Tensor result = symbol({DType::string, full});
  auto* storage = new StringStorage;
  storage->destroy = [](BufferHeader* self) noexcept { delete static_cast<StringStorage*>(self); };
  body(result).buffer = Buffer(storage);
  // No tensor fills a buffer of this size, so none is ever overwritten.
  storage->bytes = SIZE_MAX;
  storage->strings = std::move(values);
  for (const std::string& each : storage->strings) storage->pointers.push_back(&each);
  body(result).data = static_cast<void*>(storage->pointers.data());
  body(result).has_value = true;
  return result;
}

std::vector<std::string> strings_of(const Tensor& x) try {
  if (x.dtype() != DType::string) fail("strings_of: needs a string tensor, got {}", describe(x));
  if (!x.has_value()) {
    fail<FailedPrecondition>("\"{}\" has no value until its graph runs", x.name());
  }
  return strings_behind(body(x));
} catch (const std::bad_alloc&) {
  fail_without_memory("strings_of");
}

}  // namespace reel
