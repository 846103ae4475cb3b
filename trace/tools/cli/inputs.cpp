// Keeping a command from writing over what it reads.
#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "commands.hpp"

namespace cli {

using namespace reel;

namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

Paths files_in(const fs::path& folder) {
  Paths files;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) files.push_back(entry.path());
  return files;
}

// All that a CheckpointReader reads for `path`.
Paths files_of_tensors(const fs::path& path) {
  std::error_code ignored;
  if (path.empty() || fs::is_other(path, ignored)) {
    return {};
  }
  fs::path prefix;
  try {
    prefix = CheckpointReader(path).prefix();
  } catch (const Error&) {  // the command reports it when it reads the file
    return {path};
  }
  Paths files{path, path / "checkpoint", prefix, prefix.string() + ".index"};
  const fs::path folder = fs::absolute(prefix).parent_path();
  const std::string name = prefix.filename();
  for (const fs::path& file : files_in(folder)) {
    const std::string other = file.filename();
    if (other.find("-of-", name.size()) != std::string::npos &&
        (other.starts_with(name + ".data-") || other.starts_with(name + "-0"))) {
      files.push_back(file);
    }
  }
  if (prefix.extension() == ".json") {
    const auto index = nlohmann::json::parse(std::ifstream(prefix), nullptr, false);
    for (const auto& shard : index.value("weight_map", nlohmann::json::object())) {
      files.push_back(folder / shard.get<std::string>());
    }
  }
  return files;
}

// Empty unless `model` is a SavedModel, or its graph's file.
fs::path saved_model_folder(const fs::path& model) {
  if (std::error_code ignored; fs::is_directory(model, ignored)) {
    return model;
  }
  return model.stem() == "saved_model" ? fs::absolute(model).parent_path() : fs::path();
}

void require_apart(const Paths& inputs, const Names& outputs, std::string_view role) {
  std::error_code ignored;
  for (const std::string& output : outputs) {
    for (const fs::path& input : inputs) {
      // An output may be a checkpoint's prefix.
      if (!output.empty() && !fs::is_directory(input, ignored) &&
          (fs::equivalent(input, output, ignored) ||
           fs::equivalent(input, output + ".index", ignored))) {
        throw InvalidArgument(
            fmt::format("{} is {}, and would be overwritten; write to another path", output, role));
      }
    }
  }
}

}  // namespace

GraphFile read_model(const ModelArguments& model, const Names& outputs) {
  Paths files;
  if (const fs::path folder = saved_model_folder(model.path); !folder.empty()) {
    files = files_in(folder / "assets");
    files.insert(files.end(), {folder / "saved_model.pb", folder / "saved_model.pbtxt"});
  }
  files.emplace_back(model.path);
  require_apart(files, outputs, "the model itself");
  GraphFile file = GraphFile::load(model.path, model.tags);
  require_apart(file.data_files(), outputs, "the model's own data");
  return file;
}

void spare_weights(const ModelArguments& model, const Names& outputs) {
  require_apart(files_of_tensors(model.checkpoint), outputs, "the checkpoint that is read");
  if (const fs::path folder = saved_model_folder(model.path); !folder.empty()) {
    require_apart(files_in(folder / "variables"), outputs, "the model's own variables");
  }
}

void spare_values(const Names& assignments, const Names& files, const Names& outputs) {
  Names paths = files;
  for (const std::string& typed : assignments) paths.push_back(typed.substr(typed.find('=') + 1));
  for (const std::string& path : paths) {
    require_apart(files_of_tensors(path), outputs, "a file of values that is read");
  }
}

}  // namespace cli
