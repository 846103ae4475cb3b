// An ONNX file, parsed. Its large tensors stay on the disk until they are asked for.
#pragma once

#include <map>

#include "ops/all.hpp"
#include "trace/formats/onnx/data_file.hpp"
#include "trace/formats/onnx/types.hpp"

namespace reel::detail::onnx {

// Runs `action`, and says in its errors what they are about.
template <class Action>
auto about(std::string_view kind, const std::string& name, const Action& action) {
  return with_errors_named(fmt::format("{} {:?}", kind, name), action);
}

class StoredModel {
 public:
  // Both throw DataLoss for what is no model. The first also finds each tensor's data.
  explicit StoredModel(File file);
  explicit StoredModel(std::string_view contents);

  const ModelProto& proto() const { return proto_; }
  // Those of its external data.
  std::vector<std::filesystem::path> data_paths() const;

  // These take a tensor of this model, or a copy of one, and throw DataLoss if it is malformed. The
  // first reads no data.
  Spec spec_of(const TensorProto& stored) const;
  Tensor tensor_in(const TensorProto& stored) const;
  Tensor tensor_in(const SparseTensorProto& stored) const;

 private:
  struct Place {
    const DataFile* file = nullptr;  // null for data in the message
    std::uint64_t offset = 0;
  };

  // Checks what it can with no data, and finds the files.
  void look_over();
  void open_external(const std::string& location);
  Place place_of(const TensorProto& stored, std::uint64_t bytes) const;

  ModelProto proto_;
  std::optional<DataFile> own_;
  std::map<std::string, DataFile, std::less<>> external_;  // by location
};

}  // namespace reel::detail::onnx
