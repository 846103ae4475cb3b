// Optimizers of one kind number their state in the order of their first steps, which may be another
// after a resume. So their checkpoint says whose each key is.
#pragma once

#include <map>
#include <optional>
#include <string>

#include <reel/checkpoint.hpp>
#include <reel/variable.hpp>

namespace reel::detail {

class OptimizerKeys {
 public:
  using Variables = std::map<std::string, Variable>;

  static constexpr const char* key = "_OPTIMIZER_KEYS";

  // What to save under `key`; undefined if no two optimizers could be confused.
  static Tensor table_for(const Variables& variables);

  explicit OptimizerKeys(const CheckpointReader& reader);

  // The key that the checkpoint has for this state, if it says.
  std::optional<std::string> key_for(const Variable& variable) const;

  // `variables` under those keys, unless two would then have the same one.
  Variables rekeyed(const Variables& variables) const;

 private:
  std::map<std::string, std::string> by_tag_;
};

}  // namespace reel::detail
