// reel-bench: times workloads and ops, for a person or for a driver that compares libraries.
#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <algorithm>

#include "checkpoints.hpp"
#include "families.hpp"
#include "graphs.hpp"
#include "limits.hpp"
#include "ranks.hpp"
#include "report.hpp"
#include "serve.hpp"

namespace bench {
namespace {

struct Options {
  std::vector<std::string> filters;
  bool list = false;
  bool ops = false;
  bool models = false;
  bool cpu_models = false;
  bool explain = false;
  bool lengths = false;
  bool shrink = false;
  bool deterministic = false;
  bool graphs = false;
  bool ranks = false;
  bool serving = false;
  std::vector<int> threads{reel::thread_count()};
  std::vector<std::int64_t> sizes{1 << 20};
  std::vector<std::string> types{"float32"};
  double seconds = 0.3;
  double batch_scale = 1;
  int gpu = -1;
  std::string json;
  std::string svg;
  std::vector<std::string> compared;
  std::string checkpoint_folder;

  bool chooses(const std::string& name, const std::string& group) const {
    return filters.empty() || std::ranges::any_of(filters, [&](const std::string& text) {
             return group == text || name.find(text) != std::string::npos;
           });
  }

  // A real model takes minutes on a CPU, so no part of a name brings it in unasked.
  bool offers(const Workload& workload) const {
    const Suite suite = models ? Suite::gpu_models : cpu_models ? Suite::cpu_models : Suite::small;
    return !ops && (workload.suite == suite || std::ranges::count(filters, workload.name) != 0);
  }
};

std::map<std::string, reel::DType> types_by_name() {
  using namespace reel;
  std::map<std::string, DType> types;
  for (const DType dtype :
       {int8, uint8, int16, int32, int64, float16, bfloat16, float32, float64}) {
    types.emplace(to_string(dtype), dtype);
  }
  return types;
}

void describe(CLI::App& app, Options& options) {
  const auto add_list = [&](const char* name, auto& values, const char* text) {
    return app.add_option(name, values, text)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->capture_default_str();
  };
  app.add_option("filters", options.filters, "Only these groups, and names that hold these texts");
  app.add_flag("--list", options.list, "List the workloads, or the ops, with their groups");
  CLI::Option* ops =
      app.add_flag("--ops", options.ops, "Time single ops of every family, not the workloads");
  app.add_flag("--models", options.models,
               "Time the real models, not the small workloads; a whole name also chooses one")
      ->excludes(ops);
  app.add_flag("--cpu-models", options.cpu_models,
               "Likewise the real models in float32, at sizes for a CPU")
      ->excludes(ops);
  app.add_flag("--explain", options.explain, "Print each workload's plan, and time nothing")
      ->excludes(ops);
  app.add_flag("--lengths", options.lengths,
               "Only time planning BERT-base for new sentence lengths");
  app.add_flag("--shrink", options.shrink, "Make the real models small enough to test on a CPU");
  add_list("--sizes", options.sizes, "Elements of an op's input, as 4096,1048576")
      ->needs(ops)
      ->check(CLI::Range(256, 1 << 28));
  add_list("--types", options.types, "Types of an op's input")
      ->needs(ops)
      ->check(CLI::IsMember(types_by_name()));
  add_list("--threads", options.threads, "Numbers of threads, as 1,2")->check(CLI::Range(1, 1024));
  app.add_option("--seconds", options.seconds, "How long to time each")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  app.add_option("--batch-scale", options.batch_scale, "Multiplies the small training batches")
      ->check(CLI::Range(0.001, 1000.0));
  app.add_option("--gpu", options.gpu,
                 "Run on the GPU with this number; with --ranks, from this one on")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--deterministic", options.deterministic,
               "Keep a GPU to the algorithms that repeat their bits, as reel does by default");
  app.add_option("--json", options.json, "Write the results to this file");
  app.add_option("--svg", options.svg, "Draw them in this file");
  app.add_option("--compare", options.compared,
                 "OLD.json [NEW.json]: show speed-ups over OLD, of NEW or else of this run")
      ->expected(1, 2)
      ->check(CLI::ExistingFile);
  app.add_flag("--graphs", options.graphs, "Only time the smallest runs, and building long graphs");
  app.add_flag("--ranks", options.ranks,
               "Under mpirun: only time training together, beside training apart");
  app.add_option("--checkpoint", options.checkpoint_folder,
                 "Only time saving 1 GiB in this folder, and restoring it");
  app.add_flag("--serve", options.serving,
               "Answer lines of WORKLOAD MODE SECONDS with lines of JSON");
}

void time_workload(const Workload& workload, const Options& options, Report& report) {
  if (options.explain) {
    DataSource data(1);
    return fmt::print("{}: {}\n", workload.name,
                      workload.prepare(Mode::replay).explain(workload.inputs(data)));
  }
  const std::string batch = workload.group == "training" && options.batch_scale != 1
                                ? fmt::format(", batch x{}", options.batch_scale)
                                : "";
  for (const int threads : options.threads) {
    reel::set_thread_count(threads);
    for (const Mode mode : {Mode::eager, Mode::replay}) {
      const Started started(workload, mode);
      const reel::Timing timing = started.measure(options.seconds);
      report.add({workload.name, (mode == Mode::eager ? "eager" : "replay") + batch, threads,
                  timing, least_seconds(workload.work, reel::float32) / timing.median});
      if (workload.suite != Suite::small) {
        fmt::print("  check {:.6g}, first step {:.2f} s\n", started.check, started.first_call);
        std::fflush(stdout);
      }
    }
  }
}

double bytes_of(const reel::Tensor& x) {
  return static_cast<double>(x.size() * reel::item_size(x.dtype()));
}

void time_op(const Op& op, const reel::Tensor& matrix, const Options& options, Report& report) {
  reel::Tensor input;
  Work work;
  try {
    input = op.input != nullptr ? op.input(matrix) : matrix;
    work = {op.flop != nullptr ? op.flop(input.shape()) : 0,
            bytes_of(input) + bytes_of(op.run(input))};
  } catch (const reel::InvalidArgument&) {
    if (matrix.dtype() == reel::float32) {
      throw;
    }
    return;  // it does not take this type
  }
  // A cast to the same type does nothing.
  if (op.family == "casts" && op.run(input).dtype() == input.dtype()) {
    return;
  }
  for (const int threads : options.threads) {
    reel::set_thread_count(threads);
    const reel::Timing timing = reel::benchmark([&] { op.run(input); }, {options.seconds});
    report.add({op.name, fmt::format("{} {}", to_string(matrix.dtype()), matrix.size()), threads,
                timing, least_seconds(work, matrix.dtype()) / timing.median});
  }
}

// Lists or times what the filters choose.
void go_through(const Workloads& workloads, const Options& options, Report& report) {
  bool any = false;
  const auto times = [&](const std::string& name, const std::string& group) {
    const bool chosen = options.chooses(name, group);
    any |= chosen;
    if (chosen && options.list) {
      fmt::print("{:<21}{}\n", name, group);
    }
    return chosen && !options.list;
  };
  for (const Workload& workload : workloads) {
    if (options.offers(workload) && times(workload.name, workload.group)) {
      time_workload(workload, options, report);
    }
  }
  for (const Op& op : all_ops()) {
    if (!options.ops || !times(op.name, op.family)) {
      continue;
    }
    for (const std::string& type : options.types) {
      for (const std::int64_t size : options.sizes) {
        time_op(op, matrix_of(size, types_by_name().at(type)).to(device), options, report);
      }
    }
  }
  if (!any) {
    throw std::runtime_error("nothing matches the filters; --list shows the names");
  }
}

void time_ranks(const Options& options) {
  const Workloads apart = network_workloads(options.batch_scale);
  const Workloads together = network_workloads(options.batch_scale, true);
  bool any = false;
  for (std::size_t i = 0; i < apart.size(); ++i) {
    if (apart[i].group == "training" && options.chooses(apart[i].name, apart[i].group)) {
      any = true;
      print_scaling(apart[i], together[i], options.seconds);
    }
  }
  if (!any) {
    throw std::runtime_error("no training workload matches the filters; --list shows the names");
  }
}

void run(const Options& options) {
  std::optional<reel::DeviceScope> scope;
  if (options.gpu >= 0) {
    scope.emplace(
        device = reel::cuda(options.gpu + (options.ranks ? reel::distributed::local_rank() : 0)));
  }
  // PyTorch's best algorithms do not repeat their bits either.
  reel::allow_nondeterminism(!options.deterministic);
  Workloads workloads = kernel_workloads();
  std::ranges::move(network_workloads(options.batch_scale), std::back_inserter(workloads));
  std::ranges::move(model_workloads(options.shrink), std::back_inserter(workloads));
  std::ranges::move(cpu_model_workloads(options.shrink), std::back_inserter(workloads));
  reel::set_thread_count(options.threads.back());
  if (options.serving) {
    return serve(workloads);
  }
  if (!options.checkpoint_folder.empty()) {
    return print_checkpoint_costs(options.checkpoint_folder);
  }
  if (options.ranks) {
    return time_ranks(options);
  }
  if (options.lengths) {
    return print_cost_of_new_lengths(options.shrink);
  }
  if (options.graphs) {
    return print_graph_costs(options.seconds);
  }

  Report report(options.compared.empty() ? std::vector<Result>()
                                         : read_results(options.compared[0]));
  if (options.compared.size() == 2) {
    for (const Result& result : read_results(options.compared[1])) {
      report.add(result);
    }
  } else {
    go_through(workloads, options, report);
  }
  if (!options.json.empty()) {
    report.write_json(options.json);
  }
  if (!options.svg.empty()) {
    report.write_svg(options.svg);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Options options;
  CLI::App app("Times reel's workloads, eagerly and replayed, or its ops.", "reel-bench");
  bench::describe(app, options);
  CLI11_PARSE(app, argc, argv);
  bench::run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "reel-bench: %s\n", error.what());
  return 1;
}
