// Adds TensorFlow's nodes to a graph or a function.
#pragma once

#include "trace/formats/tensorflow/signatures.hpp"
#include "trace/formats/unique_names.hpp"

namespace reel::detail {

// A tensor in what is being built.
struct Ref {
  // For use as an input.
  std::string name() const { return node == nullptr ? suffix : node->name() + suffix; }

  schema::NodeDef* node = nullptr;  // null for a function's argument
  std::string suffix;               // which output, or the argument's name
  int type = schema::DT_INVALID;
  Shape shape = Shape::any();  // set for the tensors of reel's nodes
};

struct Refs : std::vector<Ref> {
  using vector::vector;
  Refs(Ref one) : vector{std::move(one)} {}
};

// TensorFlow's number for a type, in an attribute.
struct TypeCode {
  int code;
};

struct NamedValue {
  NamedValue(const char* name, bool flag) : key(name) { value.set_b(flag); }
  NamedValue(const char* name, int number) : key(name) { value.set_i(number); }
  NamedValue(const char* name, std::int64_t number) : key(name) { value.set_i(number); }
  NamedValue(const char* name, double number) : key(name) {
    value.set_f(static_cast<float>(number));
  }
  NamedValue(const char* name, const char* text) : key(name) { value.set_s(text); }
  NamedValue(const char* name, TypeCode type) : key(name) {
    value.set_type(static_cast<schema::DataType>(type.code));
  }
  NamedValue(const char* name, DType dtype);
  NamedValue(const char* name, const Shape& shape);
  NamedValue(const char* name, const Dims& numbers);
  NamedValue(const char* name, const schema::FunctionDef& function) : key(name) {
    value.mutable_func()->set_name(function.signature().name());
  }

  static NamedValue types_of(const char* name, const Refs& tensors);
  static NamedValue shapes_of(const char* name, const Refs& tensors);

  const char* key;
  schema::AttrValue value;

 private:
  explicit NamedValue(const char* name) : key(name) { value.mutable_list(); }
};

using NamedValues = std::vector<NamedValue>;

class Builder {
 public:
  Builder(google::protobuf::RepeatedPtrField<schema::NodeDef>& nodes, bool in_function)
      : nodes_(nodes), in_function_(in_function) {}

  // `form` is the op's type, and then for each input the attribute that holds its type, or "_":
  // "Sum T Tidx".
  Refs add(std::string_view form, const Refs& inputs, const NamedValues& attributes = {});
  Ref op(std::string_view form, const Refs& inputs, const NamedValues& attributes = {}) {
    return add(form, inputs, attributes).at(0);
  }
  // A node that is given whole, but for its name and inputs.
  Refs add_stored(const schema::NodeDef& definition, const Refs& inputs,
                  const std::vector<OutputGroup>& outputs);

  Ref constant(const Tensor& value);
  Ref integer(std::int64_t value, DType dtype = int32);
  Ref cast(const Ref& x, DType dtype);
  Ref identity(const Ref& x) { return op("Identity T", x); }
  Ref shape_of(const Ref& x, DType dtype = int64) {
    Ref sizes = op("Shape T", x, {{"out_type", dtype}});
    sizes.shape = {x.shape.rank()};
    return sizes;
  }
  Ref reshape(const Ref& x, const Ref& sizes) { return op("Reshape T Tshape", {x, sizes}); }

  // What comes next runs after the latest node.
  void wait_for_last() { after.push_back(last()); }
  schema::NodeDef* last() { return nodes_.empty() ? nullptr : nodes_.Mutable(nodes_.size() - 1); }
  int size() const { return nodes_.size(); }

  std::string reserve(const std::string& name) { return names_.reserve(name); }

  // These go on each new node.
  std::string scope;  // ends in a slash
  std::string device;
  std::vector<const schema::NodeDef*> after;

 private:
  Refs finish(schema::NodeDef& node, const Refs& inputs, const std::vector<OutputGroup>& outputs);

  google::protobuf::RepeatedPtrField<schema::NodeDef>& nodes_;
  bool in_function_;
  UniqueNames names_;
};

}  // namespace reel::detail
