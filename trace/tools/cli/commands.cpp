// What the subcommands share.
#include "commands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

namespace cli {

using namespace reel;

namespace {

std::optional<Tensor> scalar_in(std::string_view text) {
  if (text == "true" || text == "false") {
    return tensor(text == "true");
  }
  text.remove_prefix(text.starts_with('+') ? 1 : 0);
  const auto is_all = [&](auto& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  };
  if (std::int64_t whole = 0; is_all(whole)) {
    return tensor(whole);
  }
  if (std::uint64_t large = 0; is_all(large)) {
    return tensor(large);
  }
  if (double real = 0; is_all(real)) {
    return tensor(real, float64);
  }
  return std::nullopt;
}

// Nothing unless its items are numbers or truths, in rows of one length.
std::optional<Tensor> list_in(const nlohmann::json& list, int depth = 0) {
  constexpr int most_axes = 32;
  if (!list.is_array()) {
    return list.is_primitive() ? scalar_in(list.dump()) : std::nullopt;
  }
  std::vector<Tensor> items;
  for (const nlohmann::json& each : list) {
    const std::optional<Tensor> item = depth < most_axes ? list_in(each, depth + 1) : std::nullopt;
    if (!item || (!items.empty() && item->shape() != items[0].shape())) {
      return std::nullopt;
    }
    items.push_back(*item);
  }
  if (std::ranges::any_of(items, [&](const Tensor& x) { return x.dtype() != items[0].dtype(); })) {
    std::ranges::transform(items, items.begin(), [](const Tensor& x) { return cast(x, float64); });
  }
  return items.empty() ? zeros({0}) : stack(items);
}

}  // namespace

Loaded load(const ModelArguments& arguments, const Names& outputs, const SessionOptions& options) {
  LoadOptions how{arguments.tags, options};
  if (!arguments.checkpoint.empty()) {
    how.checkpoint = arguments.checkpoint;
  }
  how.clear_devices = false;
  how.session.soft_placement = true;
  const GraphFile file = read_model(arguments, outputs);
  return {load_model(file, how), file.is_onnx(), file.output_names()};
}

std::string tensor_name(const std::string& typed) {
  // ONNX's names may have colons of their own, as in "onnx::Add_3".
  const bool has_number =
      typed.find(':') != std::string::npos && typed.find("::") == std::string::npos;
  return has_number ? typed : typed + ":0";
}

std::pair<std::string, std::string> split_assignment(const std::string& typed,
                                                     std::string_view flag) {
  const std::size_t mark = typed.find('=');
  if (mark == 0 || mark == std::string::npos || mark + 1 == typed.size()) {
    throw Misuse(fmt::format("{} takes NAME=VALUE, not \"{}\"", flag, typed));
  }
  return {typed.substr(0, mark), typed.substr(mark + 1)};
}

Tensor typed_value(const std::string& text, std::string_view flag) {
  std::string word = text.substr(0, text.find_last_not_of(' ') + 1);
  word.erase(0, word.find_first_not_of(' '));
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (const auto value = word.starts_with('[')
                             ? list_in(nlohmann::json::parse(word, nullptr, false))
                             : scalar_in(word)) {
    return *value;
  }
  std::map<std::string, Tensor> held;
  try {
    held = load_tensors(text);
  } catch (const NotFound&) {
    if (std::filesystem::exists(text)) {
      throw;
    }
    throw NotFound(
        fmt::format("{} takes true, false, a number, a list such as [1, 2] or a file, and there is "
                    "no file \"{}\"",
                    flag, text));
  }
  if (held.size() != 1) {
    throw InvalidArgument(fmt::format("{} holds {} tensors, and {} takes one{}", text, held.size(),
                                      flag, flag == "--feed" ? "; see --feeds" : ""));
  }
  return held.begin()->second;
}

}  // namespace cli
