#include "trace/formats/onnx/import/rule.hpp"

#include <reel/graph_file.hpp>

#include "base/immortal.hpp"
#include "core/limits.hpp"
#include "core/list.hpp"
#include "ops/all.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail::onnx {
namespace {

constexpr std::string_view runtime_domain = "com.microsoft";

struct KnownOps {
  KnownOps() {
    for (const auto family :
         {arithmetic_rules, array_rules, attention_rules, convolution_rules, detection_rules,
          image_rules, indexing_rules, network_rules, quantization_rules, random_rules,
          recurrent_rules, reduction_rules, sequence_rules, signal_rules, text_rules}) {
      add("", family());
    }
    for (const auto family : {fused_rules, fused_attention_rules, fused_quantization_rules}) {
      add(runtime_domain, family());
    }
  }

  void add(std::string_view domain, std::span<const Rule> rules) {
    for (const Rule& rule : rules) {
      for (const std::string_view type : words_of(rule.types)) {
        by_type.emplace(std::pair(domain, type), KnownOp{type, &rule});
      }
    }
  }

  std::map<std::pair<std::string_view, std::string_view>, KnownOp> by_type;
};

}  // namespace

std::pair<Value, Spec> declared_value(const TypeProto& declared) {
  Value value;
  const TypeProto* inner = &declared;
  value.is_optional = inner->has_optional_type();
  if (value.is_optional) inner = &inner->optional_type().elem_type();
  value.is_sequence = inner->has_sequence_type();
  if (value.is_sequence) inner = &inner->sequence_type().elem_type();
  // A map or the like is opaque, and only an op that reel lacks can take it.
  if (!inner->has_tensor_type()) return {value, list_spec()};
  const FileType& type = file_type(inner->tensor_type().elem_type());
  const Spec spec{type.dtype, shape_in(inner->tensor_type())};
  if (inner == &declared) return {Value({}, type), spec};
  value.item_type = spec.dtype;
  value.item_shape = spec.shape;
  return {value, list_spec()};
}

bool Op::is(std::string_view types) const { return is_among(node_.op_type(), types); }

const Value& Op::value(int i) const {
  if (!has(i)) fail<BadGraph>("it lacks input {}", i);
  return inputs_[i];
}

std::vector<Tensor> Op::all() const {
  std::vector<Tensor> tensors{(*this)[0]};
  for (int i = 1; i < size(); ++i) tensors.push_back((*this)[i]);
  return tensors;
}

Tensor Op::constant(int i) const {
  if (!(*this)[i].has_value()) fail<NotKnownYet>("input {} is not known until the graph runs", i);
  if ((*this)[i].size() > most_constant_elements) {
    fail("input {} cannot be as large as {}", i, describe((*this)[i]));
  }
  return folded(i);
}

Dims Op::constants(int i) const {
  require((*this)[i], Accepts::integers);
  const auto values = constant(i).to_vector<std::int64_t>();
  return {values.data(), values.data() + values.size()};
}

const AttributeProto* Op::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attribute(), name, &AttributeProto::name);
  return found == node_.attribute().end() ? nullptr : *read_.insert(&*found).first;
}

const AttributeProto& Op::attribute(std::string_view name, int kind) const {
  const AttributeProto* found = find(name);
  if (found == nullptr) fail<BadGraph>("it lacks the attribute \"{}\"", name);
  if (found->type() != kind && found->type() != AttributeProto::UNDEFINED) {
    fail<BadGraph>("the attribute \"{}\" must be of kind {}", name,
                   AttributeProto::AttributeType_Name(AttributeProto::AttributeType(kind)));
  }
  return *found;
}

std::int64_t Op::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return otherwise && find(name) == nullptr ? *otherwise : attribute(name, AttributeProto::INT).i();
}

bool Op::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

int Op::axis(std::optional<int> otherwise, std::string_view name) const {
  const std::int64_t given = integer(name, otherwise);
  if (given < -most_axes || given > most_axes) fail<BadGraph>("no tensor has an axis {}", given);
  return static_cast<int>(given);
}

double Op::real(std::string_view name, std::optional<double> otherwise) const {
  // Defaults are float32 too.
  return otherwise && find(name) == nullptr ? static_cast<float>(*otherwise)
                                            : attribute(name, AttributeProto::FLOAT).f();
}

std::string_view Op::text(std::string_view name, std::optional<std::string_view> otherwise) const {
  return otherwise && find(name) == nullptr ? *otherwise
                                            : attribute(name, AttributeProto::STRING).s();
}

int Op::choice(std::string_view name, std::string_view words) const {
  const std::vector<std::string_view> choices = words_of(words);
  const auto found = std::ranges::find(choices, text(name, choices[0]));
  if (found == choices.end()) fail<Unimplemented>("its {} is {:?}", name, text(name));
  return static_cast<int>(found - choices.begin());
}

Dims Op::integers(std::string_view name, std::optional<Dims> otherwise) const {
  if (otherwise && find(name) == nullptr) return *std::move(otherwise);
  const auto& list = attribute(name, AttributeProto::INTS).ints();
  return {list.data(), list.data() + list.size()};
}

std::vector<float> Op::reals(std::string_view name) const {
  if (find(name) == nullptr) return {};
  const auto& list = attribute(name, AttributeProto::FLOATS).floats();
  return {list.begin(), list.end()};
}

std::vector<std::string> Op::texts(std::string_view name) const {
  if (find(name) == nullptr) return {};
  const auto& list = attribute(name, AttributeProto::STRINGS).strings();
  return {list.begin(), list.end()};
}

const FileType& Op::type(std::string_view name, std::optional<DType> otherwise) const {
  return otherwise && integer(name, 0) == 0 ? file_type(*otherwise) : file_type(integer(name));
}

Tensor Op::listed(std::string_view name, int i) const {
  if (find(name) != nullptr) return detail::integers(integers(name));
  if (!has(i)) return {};
  const Tensor given = folded(i);
  require(given, Accepts::integers);
  return cast(given.rank() == 1 ? given : reshape(given, {-1}), int64);
}

std::optional<std::vector<int>> Op::listed_axes(int i, std::string_view name) const {
  if (find(name) == nullptr && !has(i)) return std::nullopt;
  std::vector<int> axes;
  if (find(name) == nullptr && (*this)[i].size() == 0) return axes;
  for (const std::int64_t each : find(name) != nullptr ? integers(name) : constants(i)) {
    if (each < -most_axes || each > most_axes) fail("no tensor has an axis {}", each);
    axes.push_back(static_cast<int>(each));
  }
  return axes;
}

const KnownOp* known_op(std::string_view domain, std::string_view type) {
  const auto& by_type = immortal<KnownOps>().by_type;
  const auto found = by_type.find({domain, type});
  return found == by_type.end() ? nullptr : &found->second;
}

}  // namespace reel::detail::onnx

std::vector<std::string> reel::importable_onnx_ops() {
  std::vector<std::string> types;
  for (const auto& [key, known] : detail::immortal<detail::onnx::KnownOps>().by_type) {
    types.push_back(fmt::format("{}{}{}", key.first, key.first.empty() ? "" : ".", key.second));
  }
  for (const std::string_view type : detail::words_of(detail::onnx::flow_types)) {
    types.emplace_back(type);
  }
  std::ranges::sort(types);
  return types;
}
