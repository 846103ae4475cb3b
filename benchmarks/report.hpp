// Measurements, as a table, a JSON file and a chart.
#pragma once

#include <filesystem>

#include "workload.hpp"

namespace bench {

struct Result {
  std::string name;
  std::string variant;  // the mode, or the type and size
  int threads = 0;
  reel::Timing timing;
  double share_of_limit = 0;  // 0 if overhead is all that it measures
};

class Report {
 public:
  // `baseline` is an earlier run, to show the speed-up over; it may be empty.
  explicit Report(std::vector<Result> baseline) : baseline_(std::move(baseline)) {}

  // Also prints its row.
  void add(const Result& result);

  void write_json(const std::filesystem::path& path) const;
  // A bar for each speed-up over the baseline, or without one, for each share of the limit.
  void write_svg(const std::filesystem::path& path) const;

 private:
  // 0 if the baseline lacks it.
  double speed_up(const Result& result) const;

  std::vector<Result> baseline_;
  std::vector<Result> results_;
};

// What `Report::write_json` wrote.
std::vector<Result> read_results(const std::filesystem::path& path);

}  // namespace bench
