// The rules that turn ONNX's ops into reel's.
#pragma once

#include <set>
#include <span>

#include "trace/formats/importing.hpp"
#include "trace/formats/onnx/stored_model.hpp"

namespace reel::detail::onnx {

// The versions of the default domain that the rules were written for.
inline constexpr int oldest_opset = 7;
inline constexpr int newest_opset = 29;

// What an edge of the file carries. A sequence is a list, and an optional a list of at most one.
struct Value {
  Value() = default;
  Value(Tensor given) : tensor(std::move(given)) {}
  Value(Tensor given, const FileType& type)
      : tensor(std::move(given)), narrow(type.is_narrow() ? &type : nullptr) {}

  // The file's type of a tensor.
  const FileType& type() const { return narrow != nullptr ? *narrow : file_type(tensor.dtype()); }

  Tensor tensor;                     // undefined for an input that is left out
  const FileType* narrow = nullptr;  // the file's type, if the tensor has a wider one
  bool is_optional = false;
  bool is_sequence = false;  // also of what an optional holds
  DType item_type = float32;
  std::optional<Shape> item_shape;                   // what all the items so far have in common
  std::shared_ptr<const std::vector<Tensor>> items;  // if they are the same nodes on every run
};

struct Values : std::vector<Value> {
  using vector::vector;
  Values(Value one) : vector{std::move(one)} {}
  Values(Tensor one) : vector{std::move(one)} {}
  Values(const std::vector<Tensor>& tensors) : vector(tensors.begin(), tensors.end()) {}
};

// A value with no tensor yet, and the spec that one would have.
std::pair<Value, Spec> declared_value(const TypeProto& declared);

// What a rule throws if it needs a value that only a run has. It is then followed in the run.
struct NotKnownYet : InvalidArgument {
  using InvalidArgument::InvalidArgument;
};

// A node that is being translated. A rule also goes to the run if it fails while a shape is
// unknown.
class Op {
 public:
  Op(const StoredModel& model, const NodeProto& node, int opset, Values inputs)
      : model_(model), node_(node), opset_(opset), inputs_(std::move(inputs)) {}

  const StoredModel& model() const { return model_; }
  const NodeProto& node() const { return node_; }
  bool is(std::string_view types) const;
  // Of the node's domain.
  int opset() const { return opset_; }
  int size() const { return static_cast<int>(inputs_.size()); }
  int outputs() const { return node_.output_size(); }
  // Whether the node names this output. A rule may leave one that it does not undefined.
  bool wants(int i) const { return i < outputs() && !node_.output(i).empty(); }

  // Whether the input is there, and not left out.
  bool has(int i) const { return i < size() && inputs_[i].tensor.defined(); }
  const Value& value(int i) const;
  const Values& values() const { return inputs_; }
  Tensor operator[](int i) const { return value(i).tensor; }
  // Undefined if it is left out.
  Tensor optional(int i) const { return has(i) ? (*this)[i] : Tensor(); }
  std::vector<Tensor> all() const;

  // The input as host data if it has a value, which can then no longer be fed; else as it is.
  Tensor folded(int i) const { return folded_input((*this)[i]); }
  // These need that value.
  Tensor constant(int i) const;
  Dims constants(int i) const;
  double number(int i) const { return constant(i).item<double>(); }

  // Attributes. With no `otherwise` one must be there.
  const AttributeProto* find(std::string_view name) const;
  const AttributeProto& attribute(std::string_view name, int kind) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  int axis(std::optional<int> otherwise = {}, std::string_view name = "axis") const;
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::string_view text(std::string_view name,
                        std::optional<std::string_view> otherwise = {}) const;
  // The position of the attribute among the `words`, of which the first is the default.
  int choice(std::string_view name, std::string_view words) const;
  Dims integers(std::string_view name, std::optional<Dims> otherwise = {}) const;
  // These two are empty if it is not there.
  std::vector<float> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  // The type that an attribute names; 0 stands for none.
  const FileType& type(std::string_view name, std::optional<DType> otherwise = {}) const;

  // An int64 vector that was an attribute in early opsets and is input `i` in later ones. Undefined
  // if it is neither.
  Tensor listed(std::string_view name, int i) const;
  // The same as axes, which must be known.
  std::optional<std::vector<int>> listed_axes(int i, std::string_view name = "axes") const;

  bool has_unread_attribute() const { return std::ssize(read_) < node_.attribute_size(); }

 private:
  const StoredModel& model_;
  const NodeProto& node_;
  int opset_;
  Values inputs_;
  mutable std::set<const AttributeProto*> read_;
};

struct Rule {
  // The op types are words. So are the types of the outputs, which a node needs if it goes to the
  // run; the last serves all later outputs. Each is the first that applies of its parts between
  // bars: the number of an input, `@` and an attribute, "sequence", or a type's name. A final `~`
  // gives it the rank of input 0, and `:2` a rank of 2.
  template <class Function>
  constexpr Rule(std::string_view its_types, Function translation,
                 std::string_view its_outputs = "0")
      : types(its_types), outputs(its_outputs) {
    if constexpr (std::is_class_v<Function>) {
      translate = [](const Op& op) { return Values(Function()(op)); };
    } else {
      translate = translation;
    }
  }

  std::string_view types;
  std::string_view outputs;
  Values (*translate)(const Op&) = nullptr;
};

// Of the default domain.
std::span<const Rule> arithmetic_rules();
std::span<const Rule> array_rules();
std::span<const Rule> attention_rules();
std::span<const Rule> convolution_rules();
std::span<const Rule> detection_rules();
std::span<const Rule> image_rules();
std::span<const Rule> indexing_rules();
std::span<const Rule> network_rules();
std::span<const Rule> quantization_rules();
std::span<const Rule> random_rules();
std::span<const Rule> recurrent_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> sequence_rules();
std::span<const Rule> signal_rules();
std::span<const Rule> text_rules();
// Of ONNX Runtime's domain, "com.microsoft".
std::span<const Rule> fused_rules();
std::span<const Rule> fused_attention_rules();
std::span<const Rule> fused_quantization_rules();

// How a type is imported.
struct KnownOp {
  std::string_view type;  // lives for ever
  const Rule* rule;
};

// Null for an op that has no rule. The default domain is empty.
const KnownOp* known_op(std::string_view domain, std::string_view type);

// The ops that own subgraphs, which the translator handles itself.
inline constexpr std::string_view flow_types = "If Loop Scan SequenceMap";

}  // namespace reel::detail::onnx
