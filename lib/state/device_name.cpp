#include "state/device_name.hpp"

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"

namespace reel::detail {
namespace {

// Takes what comes before `separator` off the front of `text`, with the separator.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

bool read_number(std::string_view text, std::optional<int>& number) {
  if (text == "*") return true;
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  number = value;
  return error == std::errc() && end == text.end() && value >= 0;
}

bool read_word(std::string_view text, std::string& word) {
  word = text;
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  });
}

bool read_field(std::string_view field, DeviceName& name) {
  std::string_view key = take_until(field, ':');
  if (key == "job") return read_word(field, name.job);
  if (key == "replica") return read_number(field, name.replica);
  if (key == "task") return read_number(field, name.task);
  const bool in_full = key == "device";
  if (in_full) key = take_until(field, ':');
  if (key == "cpu") key = "CPU";
  if (key == "gpu" || key == "cuda") key = "GPU";
  return (in_full || key == "CPU" || key == "GPU") && read_word(key, name.type) &&
         (field.empty() || read_number(field, name.index));
}

}  // namespace

void DeviceName::merge(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view field = take_until(rest, '/');
    if (field.empty() || read_field(field, *this)) continue;
    fail(
        R"("{}" is not a device; write it as "/job:NAME/replica:0/task:0/device:GPU:0", leaving out any part)",
        text);
  }
}

std::string DeviceName::text() const {
  std::string name = job.empty() ? "" : "/job:" + job;
  if (replica) name += fmt::format("/replica:{}", *replica);
  if (task) name += fmt::format("/task:{}", *task);
  if (!type.empty()) {
    name += fmt::format("/device:{}:{}", type, index ? std::to_string(*index) : "*");
  }
  return name;
}

}  // namespace reel::detail
