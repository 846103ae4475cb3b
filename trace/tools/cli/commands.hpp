// The subcommands of `reel`. Each throws for input that it refuses.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <reel/reel.hpp>

namespace cli {

using Names = std::vector<std::string>;

// The command line asks for something that makes no sense.
struct Misuse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ModelArguments {
  std::string path;
  std::string checkpoint;
  Names tags;
  bool assume_finite = false;  // if it is written as ONNX
};

struct RunArguments {
  ModelArguments model;
  Names setup;
  Names feeds;  // NAME=VALUE
  Names feed_files;
  Names fetches;
  Names targets;
  std::string signature;
  std::string gradient_of;
  Names gradient_sources;
  std::string loss;
  double learning_rate = 0;
  Names trained;  // prefixes
  std::int64_t steps = 1;
  std::string out;
  std::string save;
  std::string export_to;
  bool no_optimize = false;
  std::string device = "cpu";
  int threads = 0;
  bool time = false;
  bool profile = false;
  std::string trace;
  std::string picture;
};

struct ViewArguments {
  ModelArguments model;
  std::string out;
  int depth = -1;
};

struct FreezeArguments {
  ModelArguments model;
  Names outputs;
  Names fixed;  // NAME=VALUE
  std::string out;
};

void run(const RunArguments& arguments);
void inspect(const ModelArguments& arguments, bool as_json);
void convert(const ModelArguments& given, const std::string& to);
void freeze(const FreezeArguments& arguments);
void view(const ViewArguments& arguments);

// A model, and what the subcommands ask of its file.
struct Loaded : reel::Model {
  bool is_onnx = false;
  Names output_names;
};

// The model's file. It refuses `outputs` that would be written over that, its assets or its data.
reel::GraphFile read_model(const ModelArguments& model, const Names& outputs);

// The same, with the variables restored if the arguments or the model say from where.
Loaded load(const ModelArguments& arguments, const Names& outputs,
            const reel::SessionOptions& options = {});

// What goes into an ONNX file: the tensors to compute, each with its name there.
using NamedOutputs = std::vector<std::pair<std::string, reel::Fetch>>;
bool is_onnx_output(const std::string& path);
void write_onnx(const std::string& path, const reel::Model& model, const NamedOutputs& outputs,
                reel::OnnxOptions options = {});

// "x" stands for "x:0".
std::string tensor_name(const std::string& typed);

// The two sides of NAME=VALUE.
std::pair<std::string, std::string> split_assignment(const std::string& typed,
                                                     std::string_view flag);

// A value as it is typed: true or false in any case, a number, a JSON list of those, or else a file
// that holds one tensor.
reel::Tensor typed_value(const std::string& text, std::string_view flag);

// Each of these refuses outputs that would be written over an input. An empty path stands for none.
// A model's checkpoint, and a SavedModel's own variables.
void spare_weights(const ModelArguments& model, const Names& outputs);
// The files among `assignments`, which are NAME=VALUE, and all of `files`.
void spare_values(const Names& assignments, const Names& files, const Names& outputs);

// Runs `action`, and puts `path` before its errors.
template <class Action>
void blaming(const std::string& path, const Action& action) {
  try {
    action();
  } catch (reel::Error& error) {
    error.surround(path + ": ");
    throw;
  }
}

}  // namespace cli
