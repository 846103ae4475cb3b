#include "trace/formats/tensorflow/attrs.hpp"

#include "base/fail.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {

using schema::AttrValue;

const AttrValue* Attrs::find(std::string_view name) const {
  for (int i = node_.attr_size(); i-- > 0;) {
    if (node_.attr(i).key() == name) return &node_.attr(i).value();
  }
  return nullptr;
}

const AttrValue* Attrs::of_kind(std::string_view name, AttrValue::ValueCase kind,
                                bool optional) const {
  const AttrValue* found = find(name);
  if (found == nullptr || found->value_case() == AttrValue::VALUE_NOT_SET) {
    if (!optional) fail("the attribute \"{}\" is missing", name);
    return nullptr;
  }
  if (found->value_case() != kind) fail("the attribute \"{}\" holds the wrong kind of value", name);
  return found;
}

std::int64_t Attrs::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const AttrValue* found = of_kind(name, AttrValue::kI, otherwise.has_value());
  return found != nullptr ? found->i() : otherwise.value_or(0);
}

int Attrs::axis(std::string_view name, std::optional<int> otherwise) const {
  return small_integer(integer(name, otherwise));
}

int Attrs::count(std::string_view name) const { return output_count(integer(name)); }

double Attrs::real(std::string_view name, std::optional<float> otherwise) const {
  const AttrValue* found = of_kind(name, AttrValue::kF, otherwise.has_value());
  return found != nullptr ? found->f() : otherwise.value_or(0);
}

bool Attrs::flag(std::string_view name, bool otherwise) const {
  const AttrValue* found = of_kind(name, AttrValue::kB, true);
  return found != nullptr ? found->b() : otherwise;
}

std::string_view Attrs::text(std::string_view name,
                             std::optional<std::string_view> otherwise) const {
  const AttrValue* found = of_kind(name, AttrValue::kS, otherwise.has_value());
  return found != nullptr ? std::string_view(found->s()) : otherwise.value_or("");
}

DType Attrs::type(std::string_view name, std::optional<DType> otherwise) const {
  const AttrValue* found = of_kind(name, AttrValue::kType, otherwise.has_value());
  return found != nullptr ? required_dtype(found->type()) : otherwise.value_or(float32);
}

Shape Attrs::shape(std::string_view name) const {
  const AttrValue* found = of_kind(name, AttrValue::kShape, true);
  return found != nullptr ? shape_in(found->shape()) : Shape::any();
}

const schema::FunctionName& Attrs::function(std::string_view name) const {
  return of_kind(name, AttrValue::kFunc, false)->func();
}

const AttrValue::Values& Attrs::list(std::string_view name) const {
  const AttrValue* found = find(name);
  return found != nullptr ? found->list() : AttrValue::Values::default_instance();
}

Dims Attrs::integers(std::string_view name) const {
  const auto& values = list(name).i();
  return {values.data(), values.data() + values.size()};
}

Shape Attrs::listed_shape(std::string_view name, int i) const {
  const AttrValue::Values& shapes = list(name);
  return i < shapes.shape_size() ? shape_in(shapes.shape(i)) : Shape::any();
}

int output_count(std::int64_t value) {
  if (value > most_outputs) fail("{} outputs are past the limit of {}", value, most_outputs);
  return small_integer(value);
}

}  // namespace reel::detail
