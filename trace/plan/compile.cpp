// The stages from a graph to a schedule, in order.
#include "trace/plan/schedule.hpp"
#include "trace/plan/weights.hpp"
#include "trace/rewrite/passes.hpp"
#include "trace/rewrite/rewriter.hpp"

namespace reel::detail {

Schedule compile(const GraphState& graph, const Request& request) {
  using enum RewriteStage;
  const Unobserved unobserved;
  Program program = lower(graph, request);
  if (request.optimize) {
    merge_duplicates(program);
    remove_unused(program);
  }
  Placer placer(program, request);
  if (!request.optimize || !request.fuse) return make_schedule(std::move(program));

  Rewriter::run(program, placer, {raise, decompose, sink});
  if (!program.rewrites.empty()) merge_duplicates(program);
  if (placer.has_gpu()) Rewriter::run(program, placer, {join});
  split_off_weights(program);
  Rewriter::run(program, placer, {fuse});
  fuse_elementwise(program);
  Rewriter::run(program, placer, {finish});
  if (!placer.has_gpu()) return make_schedule(std::move(program));

  hoist_host_steps(program);
  Schedule schedule = make_schedule(std::move(program));
  find_segments(schedule);
  return schedule;
}

}  // namespace reel::detail
