// What libFuzzer is aimed at.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <reel/reel.hpp>

namespace reel::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  std::string_view name;
  // It may throw any reel::Error. All else is a finding.
  void (*run)(std::string_view input);
  Seeds (*seeds)();
  // Changes a valid input into another, where changing bytes seldom would.
  std::string (*mutate)(std::string_view input, unsigned seed) = nullptr;
};

std::vector<Target> file_targets();
std::vector<Target> graph_targets();
std::vector<Target> onnx_targets();
std::vector<Target> text_targets();

// A file in a folder that ends with the process.
std::filesystem::path scratch(std::string_view name);
std::filesystem::path scratch_file(std::string_view name, std::string_view contents);

std::string contents_of(const std::filesystem::path& path);

// `text`, with one of libFuzzer's own changes.
std::string mutated(std::string text);

inline std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path(REEL_TESTS) / "trace/formats/tensorflow/fixtures" / name;
}

// Goes on past a refusal.
inline void attempt(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): bad input is meant to throw
  }
}

}  // namespace reel::fuzz
