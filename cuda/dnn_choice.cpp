#include "dnn_choice.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <unordered_map>

#include "capture.hpp"
#include "gpu.hpp"
#include "memory.hpp"
#include "status.hpp"
#include "tuning.hpp"

namespace reel::detail::gpu::dnn {
namespace {

constinit thread_local int timings_open = 0;

// Of a graph that will be kept, unlike those that timing makes.
bool is_capturing_for_good() { return Capture::current() != nullptr && !is_timing(); }

// Visits numbers that tell `problem` from any other.
void for_each_number(const Problem& problem, const auto& visit) {
  const auto visit_all = [&](const Dims& numbers) {
    visit(static_cast<std::int64_t>(numbers.size()));
    std::ranges::for_each(numbers, visit);
  };
  visit(static_cast<int>(problem.operation));
  visit(std::bit_cast<std::int32_t>(problem.scale));
  visit(static_cast<int>(problem.relu));
  for (const bool flag : {problem.repeats_bits, problem.allows_tf32, problem.causal}) {
    visit(flag ? 1 : 0);
  }
  for (const Placed& array : problem.arrays) {
    visit_all(array.strides);
    if (array.is_present()) {
      std::for_each(array.shape.begin(), array.shape.end(), visit);
      visit(static_cast<int>(array.dtype));
    }
  }
  for (const Dims* numbers :
       {&problem.pads_before, &problem.pads_after, &problem.strides, &problem.dilations}) {
    visit_all(*numbers);
  }
}

struct ProblemHash {
  std::size_t operator()(const Problem& problem) const {
    std::size_t hash = 0;
    for_each_number(problem, [&](std::int64_t number) { hash = hash * 1'000'003 + number; });
    return hash;
  }
};

struct Choice {
  std::unique_ptr<Engines> engines;  // if it is among those
  std::map<int, bool> passes_nan;    // by engine, where that has been tried
  std::optional<int> candidate;
  std::int64_t last_use = 0;
  bool is_in_graph = false;  // then it stays, since its kernels may be unloaded with it
};

// Those of the latest problems.
class Choices {
 public:
  std::shared_ptr<Choice> of(const Problem& problem) {
    auto found = by_problem_.find(problem);
    if (found == by_problem_.end()) {
      make_room();
      found = by_problem_.emplace(problem, std::make_shared<Choice>()).first;
    }
    found->second->last_use = ++uses_;
    return found->second;
  }

 private:
  void make_room() {
    constexpr std::size_t most = 1024;
    if (by_problem_.size() < most || Capture::current() != nullptr) {
      return;
    }
    const auto oldest = std::ranges::min_element(by_problem_, {}, [](const auto& entry) {
      return std::pair(entry.second->is_in_graph, entry.second->last_use);
    });
    if (!oldest->second->is_in_graph) {
      check(cudaStreamSynchronize(current_stream()), "dropping an engine of cuDNN");
      by_problem_.erase(oldest);
    }
  }

  std::unordered_map<Problem, std::shared_ptr<Choice>, ProblemHash> by_problem_;
  std::int64_t uses_ = 0;
};

// One for each GPU. Its users hold the GPU's `libraries` lock.
struct Chooser {
  static Chooser& current() {
    std::shared_ptr<void>& own = Gpu::current().dnn;
    if (!own) {
      own = std::make_shared<Chooser>();
    }
    return *static_cast<Chooser*>(own.get());
  }

  std::unique_ptr<Library> library = open_library();
  Choices engines;
  Choices methods;
  std::string refusal;
  std::set<std::string> warnings;
};

struct Candidates {
  int count;
  int timed;               // the first few
  std::string_view names;  // of those
  FunctionRef<bool(int)> run;
};

int time_candidates(const Problem& problem, const Candidates& candidates,
                    FunctionRef<bool(int)> attempt) {
  std::string name =
      fmt::format("cuDNN {}, {}:", Chooser::current().library->version(), candidates.names);
  for_each_number(problem, [&](std::int64_t number) { name += fmt::format(" {}", number); });
  const struct Open {
    Open() { ++timings_open; }
    ~Open() { --timings_open; }
  } open;
  return fastest_of(name, candidates.timed, attempt).value_or(0);
}

// Runs the chosen candidate, or else the first that can. Throws if only memory was lacking.
std::optional<int> run_choice(Choice& choice, const Problem& problem,
                              const Candidates& candidates) {
  std::exception_ptr shortage;
  const auto attempt = [&](int candidate) {
    try {
      return candidates.run(candidate);
    } catch (const ResourceExhausted&) {
      // A capture cannot empty the cache, and would keep the second best for ever.
      if (is_capturing_for_good()) {
        throw;
      }
      shortage = std::current_exception();
      return false;
    }
  };
  const bool is_settled = choice.candidate || candidates.timed <= 1;
  const int chosen =
      is_settled ? choice.candidate.value_or(0) : time_candidates(problem, candidates, attempt);
  // A capture times nothing, so its guess is not kept.
  const bool keeps = is_settled || Capture::current() == nullptr;
  if (keeps) {
    choice.candidate = chosen;
  }
  for (int i = -1; i < candidates.count; ++i) {
    const int candidate = i < 0 ? chosen : i;
    if (i == chosen || !attempt(candidate)) {
      continue;
    }
    if (keeps && !shortage) {
      choice.candidate = candidate;
    }
    return candidate;
  }
  if (shortage) {
    std::rethrow_exception(shortage);
  }
  return std::nullopt;
}

// As much again as the arrays, and what a small problem may need for its transforms.
std::int64_t modest_workspace(const Problem& problem) {
  std::int64_t bytes = std::int64_t{64} << 20;
  for (const Placed& array : problem.arrays) {
    bytes += array.is_present() ? array.shape.size() * item_size(array.dtype) : 0;
  }
  return bytes;
}

// The fast engines make no promise about NaN in their ReLU, so each is tried on a filter of NaNs.
bool lets_nan_through(Choice& choice, int engine, const Problem& problem, Addresses addresses,
                      void* workspace) {
  if (const auto known = choice.passes_nan.find(engine); known != choice.passes_nan.end()) {
    return known->second;
  }
  if (Capture::current() != nullptr) {
    return false;
  }
  const char* doing = "trying an engine of cuDNN";
  const DType dtype = problem.arrays[y].dtype;
  const Temporary nans(dtype, problem.arrays[filter].shape);
  check(cudaMemsetAsync(nans.data, 0xFF, nans.bytes(), current_stream()), doing);
  addresses[filter] = nans.data;
  if (!choice.engines->run(engine, addresses, workspace, current_stream())) {
    return choice.passes_nan[engine] = false;
  }
  return choice.passes_nan[engine] = starts_with_nan(addresses[y], dtype);
}

}  // namespace

bool solve(const Problem& problem, const Addresses& addresses, Choose choose) {
  const std::lock_guard lock(Gpu::current().libraries);
  Chooser& chooser = Chooser::current();
  const std::shared_ptr<Choice> choice = chooser.engines.of(problem);
  if (!choice->engines) {
    choice->engines = chooser.library->engines_for(problem, current_stream());
  }
  choice->is_in_graph |= is_capturing_for_good();
  Engines& engines = *choice->engines;
  // Each engine is a candidate twice: with a modest workspace, and as a last resort with any.
  // Attention's caller bounds its workspace, and each further engine would have to be compiled.
  const int modest = problem.arrays[query].is_present() ? 0 : engines.count;
  const auto run = [&](int candidate) {
    const int engine = candidate % engines.count;
    const std::optional<std::int64_t> bytes = engines.prepare(engine, current_stream());
    if (!bytes || (candidate < modest && *bytes > modest_workspace(problem))) {
      return false;
    }
    const Temporary workspace(uint8, {*bytes});
    return (problem.relu != Relu::built_in ||
            lets_nan_through(*choice, engine, problem, addresses, workspace.data)) &&
           engines.run(engine, addresses, workspace.data, current_stream());
  };
  const int timed = choose == Choose::fastest ? engines.worth_timing : 1;
  if (engines.count > 0 &&
      run_choice(*choice, problem, {modest + engines.count, timed, engines.names, run})) {
    return true;
  }
  chooser.refusal = engines.refusal;
  return false;
}

std::optional<int> run_one_method(const Problem& problem, int methods, Choose choose,
                                  FunctionRef<bool(int)> run) {
  if (methods == 1) {
    return run(0) ? std::optional(0) : std::nullopt;
  }
  const std::lock_guard lock(Gpu::current().libraries);
  const std::shared_ptr<Choice> choice = Chooser::current().methods.of(problem);
  return run_choice(*choice, problem,
                    {methods, choose == Choose::fastest ? methods : 1, "methods", run});
}

bool is_timing() { return timings_open > 0; }

void warn_of_refusal(std::string_view job) {
  constexpr std::size_t most = 16;
  const std::lock_guard lock(Gpu::current().libraries);
  Chooser& chooser = Chooser::current();
  if (chooser.warnings.size() < most && chooser.warnings.emplace(job).second) {
    warn(fmt::format("cuDNN refused {}, so a far slower kernel runs: {}", job, chooser.refusal));
  }
}

}  // namespace reel::detail::gpu::dnn
