#include "report.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

namespace bench {
namespace {

using nlohmann::json;

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) {
    throw std::runtime_error("cannot write " + path.string());
  }
}

std::string as_xml(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&') {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return escaped;
}

std::string percentage(double share) { return fmt::format("{:.0f}%", 100 * share); }
std::string times(double ratio) { return fmt::format("{:.2f}x", ratio); }

}  // namespace

double Report::speed_up(const Result& result) const {
  const auto before = std::ranges::find_if(baseline_, [&](const Result& other) {
    return other.name == result.name && other.variant == result.variant &&
           other.threads == result.threads;
  });
  return before == baseline_.end() ? 0 : before->timing.median / result.timing.median;
}

void Report::add(const Result& result) {
  const auto print_row = [&](const auto&... cells) {
    std::string row = fmt::format(fmt::runtime("{:<21}{:<18}{:>8}{:>18}{:>10}{:>10}"), cells...);
    fmt::print("{}\n", row.erase(row.find_last_not_of(' ') + 1));
    std::fflush(stdout);
  };
  if (results_.empty()) {
    print_row("name", "variant", "threads", "time", "of limit",
              baseline_.empty() ? "" : "speed-up");
  }
  results_.push_back(result);
  const double ratio = speed_up(result);
  print_row(result.name, result.variant, result.threads, to_string(result.timing),
            result.share_of_limit > 0 ? percentage(result.share_of_limit) : "",
            ratio > 0 ? times(ratio) : "");
}

void Report::write_json(const std::filesystem::path& path) const {
  json rows = json::array();
  for (const auto& [name, variant, threads, timing, share_of_limit] : results_) {
    rows.push_back({{"name", name},
                    {"variant", variant},
                    {"threads", threads},
                    {"median", timing.median},
                    {"fastest", timing.fastest},
                    {"spread", timing.spread},
                    {"samples", timing.samples},
                    {"share_of_limit", share_of_limit}});
  }
  const json run = {{"version", reel::version()},
                    {"instruction_set", reel::instruction_set()},
                    {"results", rows}};
  write_file(path, run.dump(1) + '\n');
}

std::vector<Result> read_results(const std::filesystem::path& path) try {
  std::ifstream file(path);
  const json run = json::parse(file);
  std::vector<Result> results;
  for (const json& row : run.at("results")) {
    results.push_back({row.at("name"),
                       row.at("variant"),
                       row.at("threads"),
                       {row.at("median"), row.at("fastest"), row.at("spread"), row.at("samples")},
                       row.at("share_of_limit")});
    if (results.back().timing.median <= 0) {
      throw std::runtime_error("a time is not positive");
    }
  }
  return results;
} catch (const std::exception& error) {
  throw std::runtime_error(
      fmt::format("{} is not what --json writes: {}", path.string(), error.what()));
}

void Report::write_svg(const std::filesystem::path& path) const {
  constexpr int left = 350;
  constexpr int longest = 400;
  constexpr int pitch = 20;
  const bool compares = !baseline_.empty();
  const auto value_of = [&](const Result& result) {
    return compares ? speed_up(result) : result.share_of_limit;
  };
  double largest = 1;
  for (const Result& result : results_) {
    largest = std::max(largest, value_of(result));
  }

  std::string shapes =
      fmt::format(R"(<text x="{}" y="22" font-weight="bold">{}</text>)", left,
                  compares ? "Speed-up over the earlier run" : "Share of the machine's limit");
  int top = 2 * pitch;
  for (const Result& result : results_) {
    const double value = value_of(result);
    const double length = value / largest * longest;
    const std::string figure =
        value <= 0 ? "" : (compares ? times(value) : percentage(value)) + ", ";
    shapes += fmt::format(
        R"(
<text x="{}" y="{}" text-anchor="end">{}</text>
<rect x="{}" y="{}" width="{:.1f}" height="14" fill="{}"/>
<text x="{:.1f}" y="{}" stroke="white" stroke-width="4" paint-order="stroke">{}{}</text>)",
        left - 8, top + 11,
        as_xml(fmt::format("{}, {}, {} thread{}", result.name, result.variant, result.threads,
                           result.threads == 1 ? "" : "s")),
        left, top, length, compares && value < 1 ? "#d9822b" : "#3b75af", left + length + 6,
        top + 11, figure, to_string(result.timing));
    top += pitch;
  }
  write_file(
      path,
      fmt::format(
          R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<path d="M{:.1f} 32V{}" stroke="#888" stroke-dasharray="3"/>
{}
</svg>
)",
          left + longest + 170, top + 10, left + longest / largest, top, shapes));
}

}  // namespace bench
