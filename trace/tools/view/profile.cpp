#include <reel/profile.hpp>

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>
#include <ostream>

#include "core/accelerator.hpp"
#include "core/allocator.hpp"
#include "io/file.hpp"
#include "state/context.hpp"
#include "trace/tools/view/text.hpp"
#include "trace/tools/view/work.hpp"

namespace reel {
namespace detail {

struct Timeline {
  // One op, at one node or in one scope.
  struct Site {
    std::string_view op;
    std::string place;  // an eager scope ends in a slash, or is empty

    auto operator<=>(const Site&) const = default;
  };

  struct Event {
    const Site* site;
    double start;
    double seconds;
    std::size_t memory;
  };

  std::map<Site, Cost> sites;
  std::vector<Event> events;
};

namespace {

std::vector<Cost> slowest_first(std::map<std::string, Cost> costs) {
  std::vector<Cost> sorted;
  for (auto& [name, cost] : costs) {
    sorted.emplace_back(std::move(cost)).name = name;
  }
  std::ranges::sort(sorted, std::greater(), &Cost::seconds);
  return sorted;
}

void add_cost(Cost& total, const Cost& part) {
  total.calls += part.calls;
  total.seconds += part.seconds;
  total.bytes += part.bytes;
  total.flop += part.flop;
}

class Profiler final : public Meter {
 public:
  Profiler() {
    listeners.meter = this;
    listeners.rewatch();
  }
  ~Profiler() override {
    listeners.meter = nullptr;
    listeners.rewatch();
  }

  // An op's time includes the ops that it is made of, but a branch's or a loop's does not.
  void begin(const Primitive& primitive, std::string_view node) override {
    if (!open_.empty()) {
      Open& outer = open_.back();
      // A replay hands a loop on to the eager path, which tells of it again.
      const bool is_same = node.empty() && outer.primitive == &primitive && !outer.is_eager;
      if (!outer.primitive->deferred || is_same) {
        ++outer.unmeasured;
        return;
      }
    }
    auto& site = *timeline_->sites
                      .try_emplace({primitive.name, node.empty() ? current_context().name_scope
                                                                 : std::string(node)})
                      .first;
    open_.push_back({&primitive, &site, node.empty(), elapsed()});
  }

  void end(const MeteredCall& call) override {
    if (open_.back().unmeasured > 0) {
      --open_.back().unmeasured;
      return;
    }
    const Open done = open_.back();
    open_.pop_back();
    if (std::ranges::any_of(call.outputs, [](const Array* x) { return x->device != cpu(); })) {
      synchronize();
    }
    const double seconds = elapsed() - done.start;
    if (!open_.empty()) {
      open_.back().inside += seconds;
    }
    add_cost(done.site->second, {"", 1, seconds - done.inside, bytes_moved(*done.primitive, call),
                                 flop_of(*done.primitive, call)});
    const std::size_t memory = note_memory();
    if (timeline_->events.size() < most_events) {
      timeline_->events.push_back({&done.site->first, done.start, seconds, memory});
    }
  }

  void abandon() noexcept override {
    if (open_.back().unmeasured > 0) {
      --open_.back().unmeasured;
    } else {
      open_.pop_back();
    }
  }

  Profile result() {
    profile_.seconds = elapsed();
    note_memory();
    std::map<std::string, Cost> ops;
    std::map<std::string, Cost> scopes;
    std::map<std::string, Cost> nodes;
    for (const auto& [site, cost] : timeline_->sites) {
      const std::string& place = site.place;
      add_cost(ops[std::string(site.op)], cost);
      for (std::size_t end = 0; (end = place.find('/', end + 1)) != std::string::npos;) {
        add_cost(scopes[place.substr(0, end)], cost);
      }
      if (!place.empty() && !place.ends_with('/')) {
        add_cost(nodes[place], cost);
      }
    }
    profile_.by_op = slowest_first(std::move(ops));
    profile_.by_scope = slowest_first(std::move(scopes));
    profile_.by_node = slowest_first(std::move(nodes));
    Access::state(profile_) = timeline_;
    return profile_;
  }

 private:
  static constexpr std::size_t most_events = 1'000'000;

  struct Open {
    const Primitive* primitive;
    std::pair<const Timeline::Site, Cost>* site;
    bool is_eager;
    double start;
    double inside = 0;
    int unmeasured = 0;  // calls that are open inside it, and count as part of it
  };

  static Usage take_gpu_usage() {
    return loaded_accelerator() == nullptr ? Usage() : loaded_accelerator()->take_usage();
  }

  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  // Gives the most that all devices held since the last call.
  std::size_t note_memory() {
    const std::size_t host = std::max(take_host_usage().most, host_before_) - host_before_;
    const std::size_t gpus = std::max(take_gpu_usage().most, gpus_before_) - gpus_before_;
    profile_.peak_bytes = std::max(profile_.peak_bytes, host);
    profile_.peak_gpu_bytes = std::max(profile_.peak_gpu_bytes, gpus);
    return host + gpus;
  }

  std::shared_ptr<Timeline> timeline_ = std::make_shared<Timeline>();
  std::vector<Open> open_;
  Profile profile_;
  std::size_t host_before_ = take_host_usage().now;
  std::size_t gpus_before_ = take_gpu_usage().now;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::string cost_table(std::string_view title, const std::vector<Cost>& costs, double all_seconds) {
  constexpr std::size_t most_rows = 15;
  constexpr std::string_view row = "\n{:<39} {:>7} {:>9} {:>6} {:>9} {:>7} {:>8}";
  std::string text = fmt::format(row, title, "calls", "time", "share", "bytes", "GB/s", "Gflop/s");
  for (const Cost& cost : std::span(costs).first(std::min(costs.size(), most_rows))) {
    const auto rate = [&](double amount) {
      return amount == 0 || cost.seconds == 0 ? "-"
                                              : fmt::format("{:.1f}", amount / cost.seconds / 1e9);
    };
    text += fmt::format(row, shortened(cost.name, 36), cost.calls, readable_seconds(cost.seconds),
                        fmt::format("{:.0f}%", 100 * cost.seconds / all_seconds),
                        readable_bytes(cost.bytes), rate(cost.bytes), rate(cost.flop));
  }
  return costs.size() > most_rows ? text + fmt::format("\nand {} more", costs.size() - most_rows)
                                  : text;
}

}  // namespace
}  // namespace detail

using namespace detail;

Profile profile(const std::function<void()>& action) {
  if (listeners.meter != nullptr) {
    fail<FailedPrecondition>("profile: this thread is being profiled already");
  }
  synchronize();
  Profiler profiler;
  action();
  return profiler.result();
}

void Profile::save_trace(const std::filesystem::path& path) const {
  if (!state_) {
    fail("save_trace: this Profile did not come from profile()");
  }
  std::string text =
      R"({"traceEvents": [{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "reel"}})";
  std::size_t last_memory = SIZE_MAX;
  for (const auto& [site, start, length, memory] : state_->events) {
    text += fmt::format(
        ",\n"
        R"({{"name": "{}", "ph": "X", "pid": 1, "tid": 1, "ts": {:.3f}, "dur": {:.3f}, "args": {{"at": {}}}}})",
        site->op, start * 1e6, length * 1e6, nlohmann::json(printable(site->place)).dump());
    if (std::exchange(last_memory, memory) != memory) {
      text += fmt::format(
          ",\n"
          R"({{"name": "memory", "ph": "C", "pid": 1, "ts": {:.3f}, "args": {{"bytes": {}}}}})",
          start * 1e6, memory);
    }
  }
  replace_file(path, text + "]}\n");
}

std::string to_string(const Profile& profile) {
  Cost all;
  for (const Cost& cost : profile.by_op) {
    add_cost(all, cost);
  }
  std::string text =
      fmt::format("{}, of which {} in {} ops; peak memory {}", readable_seconds(profile.seconds),
                  readable_seconds(all.seconds), all.calls,
                  readable_bytes(static_cast<double>(profile.peak_bytes)));
  if (profile.peak_gpu_bytes > 0) {
    text += fmt::format(", and {} on GPUs",
                        readable_bytes(static_cast<double>(profile.peak_gpu_bytes)));
  }
  for (const auto& [title, costs] :
       {std::pair("op", &profile.by_op), std::pair("scope", &profile.by_scope)}) {
    text += costs->empty() ? "" : '\n' + cost_table(title, *costs, all.seconds);
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Profile& profile) {
  return stream << to_string(profile);
}

}  // namespace reel
