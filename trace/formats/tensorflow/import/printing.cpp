// Ops that turn tensors into text. They stay as the file has them, so that they can be exported.
#include <atomic>
#include <cstdio>

#include <reel/strings.hpp>

#include "ops/all.hpp"
#include "trace/formats/tensorflow/import/translator.hpp"
#include "trace/graph/late.hpp"

namespace reel::detail {
namespace {

std::string element_text(const Tensor& one) {
  if (one.dtype() == DType::string) return strings_of(one)[0];
  if (is_floating(one.dtype())) return fmt::format("{:.9g}", one.item<double>());
  if (one.dtype() == uint64) return fmt::to_string(one.item<std::uint64_t>());
  return fmt::to_string(one.item<std::int64_t>());
}

// In nested brackets, with only `ends` items at each end of an axis; all if it is negative.
std::string nested_text(const Tensor& x, std::int64_t ends, int depth = 0) {
  if (x.rank() == 0) {
    return x.dtype() == DType::string && depth > 0 ? '"' + element_text(x) + '"' : element_text(x);
  }
  const std::string gap =
      x.rank() == 1 ? " " : std::string(x.rank() - 1, '\n') + std::string(depth + 1, ' ');
  const std::int64_t count = x.shape()[0];
  std::string text;
  for (std::int64_t i = 0; i < count; ++i) {
    if (i > 0) text += gap;
    const bool is_left_out = i == ends && count - ends > ends;
    text += is_left_out ? "..." : nested_text(x(i), ends, depth + 1);
    if (is_left_out) i = count - ends - 1;
  }
  return '[' + text + ']';
}

// Only the first `most` elements; all if it is negative.
std::string leading_text(const Tensor& x, std::int64_t most) {
  const Tensor flat = reshape(x, {x.size()});
  const std::int64_t count = most < 0 ? x.size() : std::min(most, x.size());
  std::string text;
  for (std::int64_t i = 0; i < count; ++i) text += (i == 0 ? "" : " ") + element_text(flat(i));
  return '[' + text + (count < x.size() ? "...]" : "]");
}

void write_to(std::FILE* stream, const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

using Compute = std::function<Tensors(Inputs)>;

Compute formatter(const Op& op) {
  return [pattern = std::string(op.text("template", "%s")),
          mark = std::string(op.text("placeholder", "%s")),
          ends = op.integer("summarize", 3)](Inputs in) -> Tensors {
    std::string text;
    std::size_t done = 0;
    for (const Input& input : in) {
      if (!input.tensor->has_value()) fail("its inputs are not known until the graph runs");
      const std::size_t at = pattern.find(mark, done);
      if (at == std::string::npos) break;
      text += pattern.substr(done, at - done) + nested_text(*input.tensor, ends);
      done = at + mark.size();
    }
    return {string_tensor(text + pattern.substr(done))};
  };
}

Compute string_printer(const Op& op) {
  const std::string_view stream = op.text("output_stream", "stderr");
  if (stream.starts_with("file:")) fail<Unimplemented>("it prints to a file");
  return [to = stream == "stdout" ? stdout : stderr,
          end = std::string(op.text("end", "\n"))](Inputs in) -> Tensors {
    write_to(to, nested_text(in[0], -1) + end);
    return {tensor(true)};
  };
}

Compute tensor_printer(const Op& op) {
  return [message = std::string(op.text("message", "")), most = op.integer("summarize", 3),
          times = op.integer("first_n", -1),
          runs = std::make_shared<std::atomic<std::int64_t>>()](Inputs in) -> Tensors {
    if (times < 0 || (*runs)++ < times) {
      std::string text = message;
      for (std::size_t i = 1; i < in.size(); ++i) text += leading_text(in[i], most);
      write_to(stderr, text + '\n');
    }
    return {in[0]};
  };
}

}  // namespace

Values Translator::print_or_format(int index, const Op& op) const {
  if (op.is("StringFormat") && op.size() == 0)
    return string_tensor(std::string(op.text("template", "")));
  const Tensor first = op[0];
  const std::vector<Tensor> inputs = op.all();
  const auto stored = stored_node(index, inputs);
  if (op.is("StringFormat")) {
    return apply_late({formatter(op), {{DType::string, {}}}, stored}, inputs, false)[0];
  }
  if (op.is("PrintV2")) {
    return apply_late({string_printer(op), {{boolean, {}}}, stored}, inputs, true)[0];
  }
  // The value and its gradient pass beside the node that prints.
  const ControlDependencies after({apply_late(
      {tensor_printer(op), {{first.dtype(), first.shape()}}, stored}, inputs, true)[0]});
  return identity(first);
}

}  // namespace reel::detail
