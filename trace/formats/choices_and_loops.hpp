// Recording branches and loops whose values come from a file, which does not say their shapes.
#pragma once

#include "autodiff/flow_nodes.hpp"
#include "trace/formats/value.hpp"

namespace reel::detail {

enum class Effects : bool { always_run, on_demand };

struct RecordedChoice {
  Values results;
  FlowResults node;
};

// `branch` may be called more than once for each side.
RecordedChoice record_choice(const Tensor& condition,
                             const std::function<Values(bool side)>& branch, Effects effects);

struct ImportedLoop {
  Values initial;
  std::vector<bool> unchanged{};  // for the first values, whether the body only passes them on
  std::vector<Shape> declared{};  // for the first values, what the file says of their shapes
  std::function<Tensor(const Values&)> condition{};
  std::function<Values(const Values&)> body{};  // recorded again for as long as shapes get vaguer
  Effects effects = Effects::always_run;
};

// The last values. The node comes last among those recorded.
Values record_passes(ImportedLoop loop);

}  // namespace reel::detail
