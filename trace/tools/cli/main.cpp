// The `reel` command: its arguments and exit status.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "commands.hpp"

namespace cli {
namespace {

constexpr int refused = 1;
constexpr int misused = 2;

constexpr int most_threads = 1024;  // that set_thread_count takes

// Each use of the flag takes one value.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, Names& values,
                          const std::string& kind, const std::string& help) {
  return command.add_option(flag, values, help)->type_name(kind)->allow_extra_args(false);
}

void add_tags(CLI::App& command, ModelArguments& model) {
  add_repeated(command, "--tags", model.tags, "A,B",
               "Which graph of a SavedModel; by default its only one, or serve")
      ->delimiter(',');
}

void add_onnx_flags(CLI::App& command, ModelArguments& model) {
  command.add_flag("--assume-finite", model.assume_finite,
                   "Write ONNX without the nodes that carry NaN through pools and maxima");
}

void add_model_path(CLI::App& command, ModelArguments& model) {
  command
      .add_option(
          "MODEL", model.path,
          "An ONNX file, a GraphDef (binary or text), a MetaGraphDef, or a SavedModel's folder")
      ->type_name("")
      ->required();
}

void add_model(CLI::App& command, ModelArguments& model) {
  add_model_path(command, model);
  command
      .add_option("--checkpoint", model.checkpoint,
                  "Restore the variables from a checkpoint: its prefix, file or folder")
      ->type_name("PATH");
  add_tags(command, model);
}

void add_run(CLI::App& app, RunArguments& given) {
  CLI::App& command = *app.add_subcommand("run", "Compute tensors of a model, or train it");
  command.footer(
      "The set-up runs first, then the restore, the steps, and last the writing of files. For "
      "example:\n"
      "  reel run model.meta --checkpoint run --feed x=batch.npy --fetch logits --out logits.npz\n"
      "  reel run model.meta --setup init --feeds data.npz --target train --steps 100 --save "
      "run/model");
  add_model(command, given.model);
  add_repeated(command, "--setup", given.setup, "OP", "Run an op once, with the feeds");
  add_repeated(command, "--feed", given.feeds, "NAME=VALUE",
               "A value for any tensor: a .npy file, true, false, a number or a list");
  add_repeated(command, "--feeds", given.feed_files, "FILE.npz",
               "Values whose keys are the tensors' names");
  add_repeated(command, "--fetch", given.fetches, "NAME",
               "A tensor to compute; by default, an ONNX model's outputs");
  add_repeated(command, "--target", given.targets, "OP", "An op to run for its effect");
  command
      .add_option("--signature", given.signature,
                  "Feed by the keys of this signature, and fetch its outputs")
      ->type_name("NAME");
  CLI::Option* gradient =
      command.add_option("--grad", given.gradient_of, "Compute the gradient of this tensor's sum")
          ->type_name("Y");
  gradient->needs(add_repeated(command, "--wrt", given.gradient_sources, "X",
                               "... by this tensor or variable, under the key grad:X")
                      ->needs(gradient));
  CLI::Option* minimize =
      command
          .add_option("--minimize", given.loss, "In each run, take a step of Adam on this tensor")
          ->type_name("LOSS");
  minimize->needs(command.add_option("--learning-rate", given.learning_rate, "... at this rate")
                      ->type_name("R")
                      ->check(CLI::Range(0., 1e30).description(""))
                      ->needs(minimize));
  add_repeated(command, "--train", given.trained, "PREFIX",
               "... on only the variables whose names start so")
      ->needs(minimize);
  command.add_option("--steps", given.steps, "Run this many times, and keep the last values")
      ->type_name("N")
      ->check(CLI::Range(std::int64_t{1}, INT64_MAX).description(""));
  command.add_option("--out", given.out, "Write the values, and do not print them")
      ->type_name("FILE.npz");
  command.add_option("--save", given.save, "Afterwards, write the variables as a checkpoint")
      ->type_name("PREFIX");
  command
      .add_option("--export", given.export_to,
                  "Afterwards, write the graph: as reel holds it to a .meta file, or what is "
                  "fetched to an .onnx one")
      ->type_name("FILE");
  add_onnx_flags(command, given.model);
  command.add_flag("--no-optimize", given.no_optimize, "Run node by node, with no rewrite");
  command.add_option("--device", given.device, "cpu, or a GPU such as cuda:0")->type_name("D");
  command.add_option("--threads", given.threads, "The most threads that an op uses")
      ->type_name("N")
      ->check(CLI::Range(1, most_threads).description(""));
  command.add_flag("--time", given.time,
                   "Print the median seconds of a step, leaving the first out");
  CLI::Option* profile = command.add_flag(
      "--profile", given.profile,
      "Print what each op and scope took, leaving the first step out if there are more");
  command.add_option("--trace", given.trace, "Write the profile's calls, for Perfetto")
      ->type_name("FILE.json")
      ->needs(profile);
  command.add_option("--picture", given.picture, "Draw the graph with the profile's times")
      ->type_name("FILE.html")
      ->needs(profile);
  command.callback([&given] { run(given); });
}

void add_freeze(CLI::App& app, FreezeArguments& given) {
  CLI::App& command = *app.add_subcommand(
      "freeze", "Make variables constants, and drop what the outputs do not need");
  add_model(command, given.model);
  add_repeated(command, "--outputs", given.outputs, "A,B", "The nodes to keep")
      ->delimiter(',')
      ->required();
  add_repeated(command, "--fix", given.fixed, "NAME=VALUE",
               "Make an input constant too: true, false, a number, a list, or a .npy file");
  command
      .add_option(
          "--out", given.out,
          "Where to write the GraphDef; as text if it ends in .pbtxt, and as ONNX if in .onnx")
      ->type_name("FILE.pb")
      ->required();
  add_onnx_flags(command, given.model);
  command.callback([&given] { freeze(given); });
}

void add_view(CLI::App& app, ViewArguments& given) {
  CLI::App& command = *app.add_subcommand("view", "Draw a model's graph");
  add_model_path(command, given.model);
  add_tags(command, given.model);
  command
      .add_option("--out", given.out,
                  "Ends in .svg, .dot, or .html for a page in which scopes unfold")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--depth", given.depth,
                  "Unfold this many levels of scopes; by default, what reads well")
      ->type_name("N")
      ->check(CLI::Range(0, 1000).description(""));
  command.callback([&given] { view(given); });
}

int dispatch(int argc, char** argv) {
  CLI::App app(
      "Runs, lists, draws, converts and freezes ONNX's and TensorFlow's models, and files of "
      "tensors.",
      "reel");
  app.footer(
      "`reel SUBCOMMAND --help` tells more. The exit status is 0 if done, 1 for refused input, and "
      "2 for wrong usage.");
  app.set_version_flag("--version", std::string(reel::version()));
  app.require_subcommand(1);
  RunArguments to_run;
  add_run(app, to_run);

  ModelArguments inspected;
  bool as_json = false;
  CLI::App& listing = *app.add_subcommand(
      "inspect", "List what a file holds, and the ops in it that reel cannot run");
  listing
      .add_option("PATH", inspected.path,
                  "A checkpoint, graph, SavedModel, .onnx, .npy, .npz or .safetensors")
      ->type_name("")
      ->required();
  listing.add_flag("--json", as_json, "Print JSON");
  add_tags(listing, inspected);
  listing.callback([&] { inspect(inspected, as_json); });

  ModelArguments from;
  std::string to;
  CLI::App& conversion =
      *app.add_subcommand("convert", "Rewrite a file of tensors, or a graph, in another format");
  conversion.add_option("IN", from.path, "A checkpoint, .npy, .npz or .safetensors; or a graph")
      ->type_name("")
      ->required();
  conversion
      .add_option(
          "OUT", to,
          "Ends in .npy, .npz or .safetensors; .pb, .pbtxt, .meta or .onnx for a graph; else it "
          "is a checkpoint's prefix")
      ->type_name("")
      ->required();
  add_onnx_flags(conversion, from);
  conversion.callback([&] { convert(from, to); });

  FreezeArguments to_freeze;
  add_freeze(app, to_freeze);
  ViewArguments to_view;
  add_view(app, to_view);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : misused;
  }
  if (std::fflush(stdout) != 0 && errno != EPIPE) {
    throw std::system_error(errno, std::generic_category(), "cannot print");
  }
  return 0;
}

int report(const std::exception& error, int status) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace cli

int main(int argc, char** argv) try {
  // A file that grows past its limit is then an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  reel::set_warning_handler(
      [](std::string_view text) { fmt::print(stderr, "warning: {}\n", text); });
  return cli::dispatch(argc, argv);
} catch (const cli::Misuse& error) {
  return cli::report(error, cli::misused);
} catch (const std::system_error& error) {
  return error.code() == std::errc::broken_pipe ? 0 : cli::report(error, cli::refused);
} catch (const std::exception& error) {
  return cli::report(error, cli::refused);
}
