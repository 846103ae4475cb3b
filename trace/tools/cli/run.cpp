#include <reel/fmt.hpp>

#include <algorithm>
#include <charconv>
#include <chrono>

#include "commands.hpp"

namespace cli {

using namespace reel;

namespace {

Device device_named(const std::string& name) {
  if (name == "cpu" || name == "cpu:0") {
    return cpu();
  }
  const std::string number = name.starts_with("cuda:") ? name.substr(5) : name == "cuda" ? "0" : "";
  std::uint8_t index = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), index);
  if (error != std::errc() || end != number.data() + number.size()) {
    throw Misuse(fmt::format("--device takes cpu or cuda:N, not \"{}\"", name));
  }
  return cuda(index);
}

void check_usage(const RunArguments& given) {
  cached_memory(device_named(given.device));  // it says why a GPU is not there
  if (const std::string ending = std::filesystem::path(given.picture).extension();
      !given.picture.empty() && ending != ".html" && ending != ".svg" && ending != ".dot") {
    throw Misuse("--picture must end in .svg, .html or .dot");
  }
  if (!given.fetches.empty() || !given.signature.empty() || !given.gradient_of.empty() ||
      is_onnx_file(given.model.path)) {
    return;
  }
  if (is_onnx_output(given.export_to)) {
    throw Misuse("an ONNX file holds what is fetched: give --fetch or --signature");
  }
  if (given.targets.empty() && given.setup.empty() && given.save.empty() &&
      given.export_to.empty() && given.loss.empty()) {
    throw Misuse(
        "there is nothing to do: give --fetch, --target, --grad, --minimize, --signature, --save "
        "or --export");
  }
}

bool fetches_own_outputs(const RunArguments& given, const Loaded& model) {
  return model.is_onnx && given.fetches.empty();
}

ModelSignature chosen_signature(const Loaded& model, const RunArguments& given) {
  const std::string& name = given.signature;
  if (name.empty() && fetches_own_outputs(given, model)) {
    return model.signatures.begin()->second;
  }
  if (name.empty()) {
    return {};
  }
  if (model.signatures.contains(name)) {
    return model.signatures.at(name);
  }
  std::string offered;
  for (const auto& [other, signature] : model.signatures) {
    offered += fmt::format(" \"{}\"", other);
  }
  throw NotFound(fmt::format("there is no signature \"{}\"{}{}", name,
                             offered.empty() ? "" : "; there is", offered));
}

Feeds read_feeds(const RunArguments& given, const ModelSignature& signature) {
  Feeds feeds;
  const auto add = [&](const std::string& name, const Tensor& value) {
    feeds.push_back(
        {signature.inputs.contains(name) ? signature.inputs.at(name) : tensor_name(name), value});
  };
  for (const std::string& typed : given.feeds) {
    const auto [name, value] = split_assignment(typed, "--feed");
    add(name, typed_value(value, "--feed"));
  }
  for (const std::string& path : given.feed_files) {
    for (const auto& [name, value] : load_tensors(path)) {
      add(name, value);
    }
  }
  return feeds;
}

// By their keys in the output.
std::map<std::string, Fetch> wanted_values(const RunArguments& given, const Model& model,
                                           const ModelSignature& signature) {
  std::map<std::string, Fetch> wanted;
  for (const std::string& name : given.fetches) {
    wanted.emplace(name, tensor_name(name));
  }
  for (const auto& [key, name] : signature.outputs) {
    wanted.emplace(key, name);
  }
  if (given.gradient_of.empty()) {
    return wanted;
  }

  const Scope recording = model.graph.as_default();
  const NameScope names("reel_gradients");
  std::vector<Tensor> sources;
  for (const std::string& name : given.gradient_sources) {
    if (!is_floating(sources.emplace_back(model.graph.tensor(tensor_name(name))).dtype())) {
      throw InvalidArgument(
          fmt::format("\"{}\" is {}, which has no gradient", name, sources.back().dtype()));
    }
  }
  std::vector<Tensor> slopes =
      gradients(model.graph.tensor(tensor_name(given.gradient_of)), sources);
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    if (!slopes[i].defined()) {
      fmt::print(stderr, "warning: no gradient flows from \"{}\" to \"{}\", so it is zeros\n",
                 given.gradient_of, given.gradient_sources[i]);
      slopes[i] = gradients(model.graph.tensor(tensor_name(given.gradient_of)), {sources[i]},
                            {.zeros_if_unconnected = true})[0];
    }
    wanted.emplace("grad:" + given.gradient_sources[i], slopes[i]);
  }
  return wanted;
}

// It is recorded last, so fetched values are from before the step.
Operation training_step(const RunArguments& given, const Model& model) {
  const Scope recording = model.graph.as_default();
  const std::size_t known = global_variables().size();
  optim::Adam adam({.learning_rate = given.learning_rate, .epsilon_after_correction = true});
  std::vector<Variable> weights = trainable_variables();
  for (const std::string& prefix : given.trained) {
    if (std::ranges::none_of(
            weights, [&](const Variable& each) { return each.name().starts_with(prefix); })) {
      throw NotFound(fmt::format("no trainable variable's name starts with \"{}\"", prefix));
    }
  }
  std::erase_if(weights, [&](const Variable& each) {
    return !given.trained.empty() && std::ranges::none_of(given.trained, [&](const auto& prefix) {
      return each.name().starts_with(prefix);
    });
  });
  if (!given.export_to.empty() && !is_onnx_output(given.export_to) && given.save.empty()) {
    fmt::print(stderr, "warning: {} will not hold the trained weights; give --save too\n",
               given.export_to);
  }
  Operation step =
      adam.minimize(model.graph.tensor(tensor_name(given.loss)), {.variables = weights});
  const std::vector<Variable> all = global_variables();
  model.session.initialize({all.begin() + static_cast<std::ptrdiff_t>(known), all.end()});
  return step;
}

const Saver& saver_of(const Model& model) {
  if (!model.saver) {
    throw InvalidArgument("it has no variables to save");
  }
  return *model.saver;
}

// In the order of the command line, or else of the model's own file.
NamedOutputs in_order(const RunArguments& given, const Loaded& model,
                      std::map<std::string, Fetch> wanted) {
  NamedOutputs outputs;
  for (const std::string& name :
       fetches_own_outputs(given, model) ? model.output_names : given.fetches) {
    if (auto entry = wanted.extract(name)) outputs.emplace_back(name, std::move(entry.mapped()));
  }
  outputs.insert(outputs.end(), wanted.begin(), wanted.end());
  return outputs;
}

// If one cannot be written, the new files before it go again.
void write_outputs(const RunArguments& given, const Loaded& model,
                   const std::map<std::string, Fetch>& wanted,
                   const std::map<std::string, Tensor>& values, const Profile& costs) {
  std::vector<std::filesystem::path> made;
  const auto write = [&](const std::string& path, const auto& action) {
    if (path.empty()) {
      return;
    }
    const bool is_new = !std::filesystem::exists(path);
    action();
    if (is_new) {
      made.push_back(std::filesystem::weakly_canonical(path));  // not a link to it
    }
  };
  try {
    write(given.export_to, [&] {
      if (is_onnx_output(given.export_to)) {
        return write_onnx(given.export_to, model, in_order(given, model, wanted),
                          {.assume_finite = given.model.assume_finite});
      }
      export_graph(model.graph, {.saver = model.saver, .signatures = model.signatures})
          .save(given.export_to);
    });
    write(given.trace, [&] { costs.save_trace(given.trace); });
    write(given.picture, [&] { save_picture(given.picture, model.graph, {.profile = costs}); });
    write(given.out, [&] { save_tensors(given.out, values); });
    write(given.save, [&] { saver_of(model).save(model.session, given.save); });
  } catch (...) {
    for (std::error_code ignored; const std::filesystem::path& path : made) {
      std::filesystem::remove(path, ignored);
    }
    throw;
  }
}

void run_model(const RunArguments& given, const Loaded& model) {
  const ModelSignature signature = chosen_signature(model, given);
  const Feeds feeds = read_feeds(given, signature);
  const std::map<std::string, Fetch> wanted = wanted_values(given, model, signature);
  // An ONNX model's outputs are fetched by default, but writing its files needs no feeds.
  const bool only_writes = feeds.empty() && given.out.empty() && given.fetches.empty() &&
                           given.signature.empty() && given.gradient_of.empty() &&
                           !(given.save.empty() && given.export_to.empty());
  std::pair work(only_writes ? std::map<std::string, Fetch>() : wanted,
                 std::vector<Fetch>(given.targets.begin(), given.targets.end()));
  if (!given.loss.empty()) {
    work.second.emplace_back(training_step(given, model));
  }
  if (!given.save.empty()) {
    saver_of(model);
  }
  for (const std::string& name : given.setup) {
    model.session.run(name, feeds);
  }
  // The set-up may have overwritten what was restored on loading.
  if (!given.setup.empty() && !given.model.checkpoint.empty() && model.saver) {
    model.saver->restore(model.session, given.model.checkpoint);
  }

  std::map<std::string, Tensor> values;
  std::vector<double> seconds;
  const auto take_steps = [&](std::int64_t count) {
    for (; count > 0; --count) {
      const auto start = std::chrono::steady_clock::now();
      values = model.session.run(work, feeds).first;
      if (given.time) {
        seconds.push_back(
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      }
    }
  };
  const std::int64_t profiled = given.profile ? std::max<std::int64_t>(given.steps - 1, 1) : 0;
  take_steps(given.steps - profiled);
  const Profile costs = given.profile ? profile([&] { take_steps(profiled); }) : Profile();

  write_outputs(given, model, wanted, values, costs);
  for (const auto& [key, value] : values) {
    if (given.out.empty()) {
      fmt::print("{}: {}{}\n{}\n", key, value.dtype(), value.shape(), value);
    }
  }
  if (given.profile) {
    fmt::print("{}\n", to_string(costs));
  }
  if (!given.time) {
    return;
  }
  if (seconds.size() > 1) {
    seconds.erase(seconds.begin());
  }
  std::ranges::sort(seconds);
  fmt::print("seconds_per_step {:.9f}\n", seconds[seconds.size() / 2]);
}

}  // namespace

void run(const RunArguments& arguments) {
  check_usage(arguments);
  Names outputs{arguments.out, arguments.export_to, arguments.trace, arguments.picture};
  spare_weights(arguments.model, outputs);  // training in place, by --save, is fine
  outputs.push_back(arguments.save);
  spare_values(arguments.feeds, arguments.feed_files, outputs);
  if (arguments.threads > 0) {
    set_thread_count(arguments.threads);
  }
  const Device device = device_named(arguments.device);
  // What the file says of GPUs counts only if one is asked for.
  const SessionOptions options{.optimize = !arguments.no_optimize,
                               .max_gpus = device == cpu() ? std::optional(0) : std::nullopt,
                               .device = device};
  const Loaded model = load(arguments.model, outputs, options);
  blaming(arguments.model.path, [&] { run_model(arguments, model); });
}

}  // namespace cli
