// What the subcommands share.
#include "commands.hpp"

#include <fmt/format.h>

namespace cli {

using namespace reel;

Model load(const ModelArguments& arguments, const SessionOptions& options) {
  LoadOptions how{arguments.tags, options};
  if (!arguments.checkpoint.empty()) {
    how.checkpoint = arguments.checkpoint;
  }
  how.clear_devices = false;
  how.session.soft_placement = true;
  return load_model(arguments.path, how);
}

std::string tensor_name(const std::string& typed) {
  return typed.find(':') == std::string::npos ? typed + ":0" : typed;
}

std::pair<std::string, std::string> split_assignment(const std::string& typed,
                                                     std::string_view flag) {
  const std::size_t mark = typed.find('=');
  if (mark == 0 || mark == std::string::npos || mark + 1 == typed.size()) {
    throw Misuse(fmt::format("{} takes NAME=VALUE, not \"{}\"", flag, typed));
  }
  return {typed.substr(0, mark), typed.substr(mark + 1)};
}

Tensor only_tensor(const std::string& path, std::string_view flag) {
  const std::map<std::string, Tensor> held = load_tensors(path);
  if (held.size() != 1) {
    throw InvalidArgument(fmt::format("{} holds {} tensors, and {} takes one{}", path, held.size(),
                                      flag, flag == "--feed" ? "; see --feeds" : ""));
  }
  return held.begin()->second;
}

}  // namespace cli
