// What all tests share.
#pragma once

#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include <reel/reel.hpp>

#include "support/catch.hpp"

namespace reel::test {

using Tensors = std::vector<Tensor>;
using Names = std::vector<std::string>;

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float nan = std::numeric_limits<float>::quiet_NaN();

// The outcome of a comparison, which Catch prints when it fails.
struct Verdict {
  std::string complaint;

  explicit operator bool() const { return complaint.empty(); }
};

std::ostream& operator<<(std::ostream& stream, const Verdict& verdict);

// Equal shapes, and elements within `tolerance`, absolute or relative. NaN matches NaN. For 16-bit
// floats, whose tolerances are wide, the absolute part shrinks with the largest wanted element, so
// that zeros do not pass for small results.
Verdict near(const Tensor& got, const Tensor& wanted, double tolerance = 1e-5);
Verdict near(const Tensor& got, double wanted, double tolerance = 1e-5);

// Equal types, shapes and bits.
Verdict same(const Tensor& got, const Tensor& wanted);

// Whether `action` throws a `Kind` whose message holds `text`.
template <class Kind = InvalidArgument, class Action>
Verdict refuses(const Action& action, std::string_view text) {
  try {
    action();
  } catch (const Kind& error) {
    if (std::string_view(error.what()).find(text) != std::string_view::npos) return {};
    return {"\"" + std::string(error.what()) + "\" lacks \"" + std::string(text) + '"'};
  }
  return {"nothing was thrown; expected \"" + std::string(text) + '"'};
}

// Seeded values in [low, high), made without reel's generator.
Tensor noise(const Shape& shape, double low = -2, double high = 2, DType dtype = float64);

// Restarts `noise`, so that a test's values do not depend on which tests ran before it.
void restart_noise();

std::vector<std::string> names_of(const std::vector<Variable>& variables);

// The ops of the steps in what `explain` gives, but for reads of variables.
Names steps_in(const std::string& listing);

inline bool mentions(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

// A new folder that is removed with the object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  // Sorted.
  std::vector<std::string> files() const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view contents);
void write_gzipped(const std::filesystem::path& path, std::string_view contents);

// Sets the thread count while it lives.
class Threads {
 public:
  explicit Threads(int count) { set_thread_count(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { set_thread_count(before_); }

 private:
  int before_ = thread_count();
};

// Runs `action` in a forked process, and tells whether it returned true.
bool holds_in_child(const std::function<bool()>& action);

// Runs a test in a store of its own.
struct InStore {
  InStore() { restart_noise(); }

  Store store;
  Scope scope = store.as_default();
};

// Collects warnings while it lives.
class Warnings {
 public:
  Warnings()
      : before_(set_warning_handler([this](std::string_view text) { all.emplace_back(text); })) {}
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { set_warning_handler(before_); }

  std::vector<std::string> all;

 private:
  WarningHandler before_;
};

// One element, as a number.
inline double number(const Tensor& x) { return x.item<double>(); }

}  // namespace reel::test
