// The files that hold a model's tensors.
#pragma once

#include "io/mapping.hpp"

namespace reel::detail::onnx {

// It gives what the file held when it was opened, or else an error.
class DataFile {
 public:
  // A model may have a file for each tensor, so not all can stay open.
  enum class Handle : bool { closed, kept };

  DataFile(File file, Handle handle);

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  // The bytes must lie in the file. A large tensor is mapped if it can be, and else can spill.
  Tensor tensor(std::uint64_t offset, const Spec& spec) const;

 private:
  std::filesystem::path path_;
  std::uint64_t size_;
  File::Time written_;
  std::shared_ptr<const File> file_;
  std::shared_ptr<const Mapping> mapping_;
};

// The file that a tensor of the model at `model` names by `location`. Throws unless it lies in the
// model's folder. It may be a link to a file beside the one that the model itself is a link to.
std::filesystem::path external_file(const std::filesystem::path& model, std::string_view location);

}  // namespace reel::detail::onnx
