// The outputs of TensorFlow's ops. Functions refer to them by name, as in "node:product:0".
#pragma once

#include "trace/formats/tensorflow/attrs.hpp"

namespace reel::detail {

// For an op that reel imports or exports.
const schema::OpDef& signature_of(std::string_view type);

// Some outputs with one name.
struct OutputGroup {
  std::string name;
  std::vector<int> types;
};

std::vector<OutputGroup> output_groups(const schema::OpDef& signature, const Attrs& node);

}  // namespace reel::detail
