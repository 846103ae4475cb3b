// How the examples check their own outcomes.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>

#include <reel/reel.hpp>

inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("failed: " + what);
  std::printf("ok: %s\n", what.c_str());
}

inline bool close_to(const reel::Tensor& got, reel::Operand wanted, double tolerance = 1e-4) {
  return all(abs(cast(got, reel::float32) - wanted) <= tolerance).item<bool>();
}

// A folder that is removed with the object.
struct Scratch {
  ~Scratch() { std::filesystem::remove_all(path, ignored); }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("reel-example-" + std::to_string(getpid()));
  std::error_code ignored;
};

// The exit status of `example`.
template <class Example>
int status_of(const Example& example) try {
  example();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
