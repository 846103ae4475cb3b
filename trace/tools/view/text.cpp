#include "trace/tools/view/text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/body.hpp"
#include "core/element.hpp"

namespace reel::detail {
namespace {

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

std::string with_unit(double number, std::string_view unit) {
  return fmt::format("{:.{}f} {}", number, number < 10 ? 2 : number < 100 ? 1 : 0, unit);
}

}  // namespace

std::string readable_seconds(double seconds) {
  return seconds < 1e-3 ? with_unit(seconds * 1e6, "us")
         : seconds < 1  ? with_unit(seconds * 1e3, "ms")
                        : with_unit(seconds, "s");
}

std::string readable_bytes(double bytes) {
  return bytes < 0x1p10   ? fmt::format("{} B", bytes)
         : bytes < 0x1p20 ? with_unit(bytes / 0x1p10, "KiB")
         : bytes < 0x1p30 ? with_unit(bytes / 0x1p20, "MiB")
                          : with_unit(bytes / 0x1p30, "GiB");
}

std::string printable(std::string_view text) {
  using Json = nlohmann::json;
  std::string clean(text);
  std::ranges::replace_if(
      clean, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, '?');
  if (std::ranges::all_of(clean, [](unsigned char byte) { return byte < 0x80; })) {
    return clean;
  }
  return Json::parse(Json(clean).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string shortened(std::string_view text, std::size_t most) {
  std::string clean = printable(text);
  std::size_t seen = 0;
  const auto cut = std::ranges::find_if(
      clean, [&](char byte) { return starts_character(byte) && seen++ == most; });
  return cut == clean.end() ? clean : std::string(clean.begin(), cut) + "...";
}

std::size_t characters_in(std::string_view printable_text) {
  return std::ranges::count_if(printable_text, starts_character);
}

std::string attributes_text(const Operation& operation) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : operation.attributes()) {
    const std::string text =
        std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
    if (text != "false" && text != "[]") {
      parts.push_back(fmt::format("{}: {}", name, text));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

bool fits_in_line(const Tensor& value) {
  return value.has_value() && !is_opaque(value.dtype()) && value.rank() <= 1 && value.size() <= 6;
}

std::string inline_constant(const Operation& operation) {
  const std::string name = operation.name();
  const std::string leaf = name.substr(name.rfind('/') + 1);
  if (operation.type() != "Const" ||
      leaf.substr(0, leaf.find_last_not_of("_0123456789") + 1) != "Const") {
    return {};
  }
  const Tensor value = operation.outputs()[0];
  std::string text = fits_in_line(value) ? to_string(value) : "";
  return text.find('\n') == std::string::npos ? text : "";
}

}  // namespace reel::detail
