// What is known of a graph's nodes before any is translated.
#pragma once

#include <unordered_set>

#include "trace/formats/onnx/stored_model.hpp"

namespace reel::detail::onnx {

using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;
using NameSet = std::unordered_set<std::string_view>;

// The default domain has two names, of which this gives the empty one.
inline std::string_view domain_of(const auto& message) {
  return message.domain() == "ai.onnx" ? std::string_view() : message.domain();
}

// Such as `Conv (node "conv1", which gives "y")`, for errors.
std::string described(const NodeProto& node);

// Each after those that it takes from, and else in the file's order. Throws if there is no such
// order, or if two give one name.
std::vector<const NodeProto*> in_running_order(const Nodes& nodes);

// The functions of a model.
class Functions {
 public:
  explicit Functions(const ModelProto& model);

  // Null if the node is not a call.
  const FunctionProto* called_by(const NodeProto& node) const;

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  std::map<Key, const FunctionProto*> by_key_;
};

// The initializers that training should change, in all graphs but those of functions.
std::unordered_set<const TensorProto*> trainable_initializers(const ModelProto& model,
                                                              const Functions& functions);

}  // namespace reel::detail::onnx
