// Reading the attributes of a node. Files may leave out those that are at their defaults.
#pragma once

#include <optional>

#include "core/body.hpp"
#include "core/limits.hpp"
#include "io/schema/reel_graph.pb.h"
#include "trace/formats/common_ops.hpp"

namespace reel::detail {

// With no default, a missing attribute throws. So does one of another kind.
class Attrs {
 public:
  explicit Attrs(const schema::NodeDef& node) : node_(node) {}

  const schema::NodeDef& node() const { return node_; }
  const schema::AttrValue* find(std::string_view name) const;

  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  int axis(std::string_view name, std::optional<int> otherwise = {}) const;
  int count(std::string_view name) const;  // of outputs
  double real(std::string_view name, std::optional<float> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  std::string_view text(std::string_view name,
                        std::optional<std::string_view> otherwise = {}) const;
  DType type(std::string_view name, std::optional<DType> otherwise = {}) const;
  Shape shape(std::string_view name) const;  // by default, any
  const schema::FunctionName& function(std::string_view name) const;
  const schema::AttrValue::Values& list(std::string_view name) const;  // by default, empty
  Dims integers(std::string_view name) const;

  // Shape number `i` of a list; any if there is none.
  Shape listed_shape(std::string_view name, int i) const;

 private:
  // Null if it is missing and may be.
  const schema::AttrValue* of_kind(std::string_view name, schema::AttrValue::ValueCase kind,
                                   bool optional) const;

  const schema::NodeDef& node_;
};

// `value` as a node's number of outputs. Throws if it cannot be one.
int output_count(std::int64_t value);

}  // namespace reel::detail
