#include "support/support.hpp"

#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

namespace reel::test {
namespace {

std::mt19937_64& generator() {
  static std::mt19937_64 instance;
  return instance;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Verdict& verdict) {
  return stream << (verdict ? "holds" : verdict.complaint);
}

Verdict near(const Tensor& got, const Tensor& wanted, double tolerance) {
  if (!got.defined()) return {"the tensor is undefined"};
  if (got.shape() != wanted.shape()) {
    return {"shape " + to_string(got.shape()) + " is not " + to_string(wanted.shape())};
  }
  const auto a = got.to_vector<double>();
  const auto b = wanted.to_vector<double>();
  double largest = 0;
  for (const double x : b) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  const bool is_half = got.dtype() == float16 || got.dtype() == bfloat16;
  const double unit = is_half && largest > 0 ? std::min(largest, 1.0) : 1;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) &&
        std::abs(a[i] - b[i]) <= tolerance * std::max(unit, std::abs(b[i]))) {
      continue;
    }
    std::ostringstream text;
    text.precision(10);
    text << "element " << i << " is " << a[i] << ", not " << b[i] << ", in\n" << got;
    return {text.str()};
  }
  return {};
}

Verdict near(const Tensor& got, double wanted, double tolerance) {
  return near(got, tensor(wanted, float64), tolerance);
}

Verdict same(const Tensor& got, const Tensor& wanted) {
  if (Verdict values = near(got, wanted, 0); !values) return values;
  if (got.dtype() != wanted.dtype()) return {"the type is " + std::string(to_string(got.dtype()))};
  // Doubles tell the sign of a zero, but not the low bits of a large integer.
  const auto signs = [](const Tensor& x) {
    std::vector<bool> negative;
    for (const double value : x.to_vector<double>()) {
      negative.push_back(value == 0 && std::signbit(value));
    }
    return negative;
  };
  if (signs(got) != signs(wanted) ||
      got.to_vector<std::int64_t>() != wanted.to_vector<std::int64_t>()) {
    return {"the bits of " + to_string(got) + " differ"};
  }
  return {};
}

Tensor noise(const Shape& shape, double low, double high, DType dtype) {
  std::vector<double> values(shape.size());
  for (double& value : values) {
    value = low + (high - low) * static_cast<double>(generator()() >> 11) * 0x1p-53;
  }
  return cast(tensor(values, shape), dtype);
}

Names steps_in(const std::string& listing) {
  Names steps;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = line.find(" = ") + 3;
    if (line.starts_with('%') && mentions(line, "(") && !mentions(line, "= ReadVariableOp")) {
      steps.push_back(line.substr(start, line.find('(') - start));
    }
  }
  return steps;
}

void restart_noise() { generator().seed(1); }

std::vector<std::string> names_of(const std::vector<Variable>& variables) {
  std::vector<std::string> names(variables.size());
  std::ranges::transform(variables, names.begin(), &Variable::name);
  return names;
}

Folder::Folder() {
  std::string pattern = std::filesystem::temp_directory_path() / "reel-test-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> Folder::files() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void write_gzipped(const std::filesystem::path& path, std::string_view contents) {
  gzFile file = gzopen(path.c_str(), "wb");
  REQUIRE(gzfwrite(contents.data(), 1, contents.size(), file) == contents.size());
  REQUIRE(gzclose(file) == Z_OK);
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

bool holds_in_child(const std::function<bool()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // a hang fails the test
    try {
      _exit(action() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace reel::test
