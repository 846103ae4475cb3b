#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {

std::span<const Rule> attention_rules() { return {}; }

}  // namespace reel::detail::onnx
