// An unnamed layer takes the next free number. These catch the two ways in which that would
// silently give a program other variables than it means.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <reel/variable.hpp>

namespace reel::detail {

// What a variable of an unnamed layer knows of that layer.
struct UnnamedMaker {
  std::string stem;            // its scope without the number
  std::weak_ptr<void> layer;   // expires with it
  std::int64_t made_at = 0;    // the store's count of variables
  std::size_t branch = 0;      // as in Context
  std::atomic<int> steps = 0;  // of optimizers, counted as far as 2
};

// The first call of an unnamed layer. Make it just before the layer opens its scope.
class UnnamedCall {
 public:
  // `layer` expires with the layer; a function has none.
  UnnamedCall(std::string_view default_name, std::weak_ptr<void> layer);

  // For each variable that it makes or finds in that scope.
  void note(const Variable& variable) const;

 private:
  std::string stem_;
  std::weak_ptr<void> layer_;
  std::size_t branch_;
  std::int64_t made_before_;
};

// Finds the eager loop that makes new layers for each step, and so never learns.
class ThrowawayWatch {
 public:
  // Throws if these are the third set of variables in a row to replace one that had a single step.
  static void note_step(std::span<const Variable> stepped);

 private:
  struct Latest {
    std::shared_ptr<const UnnamedMaker> maker;
    std::int64_t stepped_at = 0;  // the store's count of variables
    int replacements = 0;
  };

  std::map<std::string, Latest> by_stem_;
};

}  // namespace reel::detail
