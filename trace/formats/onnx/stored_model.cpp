#include "trace/formats/onnx/stored_model.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include "core/limits.hpp"
#include "io/limits.hpp"

namespace reel::detail::onnx {
namespace {

namespace wire = google::protobuf::io;
using google::protobuf::Descriptor;
using google::protobuf::internal::WireFormatLite;

[[noreturn]] void fail_malformed() {
  fail<DataLoss>("it starts as an ONNX model, but is damaged or cut short");
}

class FileStream final : public wire::CopyingInputStream {
 public:
  explicit FileStream(const File& file) : file_(file), size_(file.size()) {}

  int Read(void* destination, int bytes) override {
    const std::uint64_t start = position_;
    const int count = Skip(bytes);
    file_.read(start, destination, count);
    return count;
  }

  int Skip(int bytes) override {
    const std::uint64_t count = std::min<std::uint64_t>(bytes, size_ - position_);
    position_ += count;
    return static_cast<int>(count);
  }

 private:
  const File& file_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

// The packed floating-point fields have the bytes that `raw_data` would.
bool holds_elements(const Descriptor* message, int field) {
  return message == TensorProto::descriptor() && (field == TensorProto::kRawDataFieldNumber ||
                                                  field == TensorProto::kFloatDataFieldNumber ||
                                                  field == TensorProto::kDoubleDataFieldNumber);
}

// The message that `in` is at and that ends at `end`, with the place of each large tensor's
// elements in their stead. Protobuf alone would read them all, into strings to be copied again.
std::string without_elements(wire::CodedInputStream& in, int end, const Descriptor* message,
                             int depth) {
  constexpr std::uint32_t least_left = 4096;
  std::string kept;
  wire::StringOutputStream to_kept(&kept);
  for (wire::CodedOutputStream out(&to_kept); in.CurrentPosition() < end;) {
    const std::uint32_t tag = in.ReadTag();
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    if (WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&in, tag, &out)) fail_malformed();
      continue;
    }
    std::uint32_t length = 0;
    if (!in.ReadVarint32(&length) || std::int64_t{length} > end - in.CurrentPosition()) {
      fail_malformed();
    }
    const int start = in.CurrentPosition();
    const auto* declared = length < least_left ? nullptr : message->FindFieldByNumber(field);
    if (declared != nullptr && holds_elements(message, field)) {
      WireFormatLite::WriteUInt64(TensorProto::kLeftAtFieldNumber, start, &out);
      WireFormatLite::WriteUInt64(TensorProto::kLeftBytesFieldNumber, length, &out);
      in.Skip(static_cast<int>(length));
      continue;
    }
    std::string part;
    if (declared != nullptr && declared->message_type() != nullptr && depth < most_nesting) {
      part = without_elements(in, start + static_cast<int>(length), declared->message_type(),
                              depth + 1);
    } else if (!in.ReadString(&part, static_cast<int>(length))) {
      fail_malformed();
    }
    WireFormatLite::WriteBytes(field, part, &out);
  }
  if (in.CurrentPosition() != end) fail_malformed();
  return kept;
}

using TensorVisitor = FunctionRef<void(const TensorProto&)>;

void visit_tensors(const GraphProto& graph, TensorVisitor visit);

void visit_tensors(const SparseTensorProto& sparse, TensorVisitor visit) {
  visit(sparse.values());
  visit(sparse.indices());
}

void visit_tensors(const AttributeProto& attribute, TensorVisitor visit) {
  visit(attribute.t());
  visit_tensors(attribute.sparse_tensor(), visit);
  if (attribute.has_g()) visit_tensors(attribute.g(), visit);
}

void visit_tensors(const NodeProto& node, TensorVisitor visit) {
  for (const AttributeProto& attribute : node.attribute()) visit_tensors(attribute, visit);
}

void visit_tensors(const GraphProto& graph, TensorVisitor visit) {
  for (const TensorProto& stored : graph.initializer()) visit(stored);
  for (const SparseTensorProto& sparse : graph.sparse_initializer()) visit_tensors(sparse, visit);
  for (const NodeProto& node : graph.node()) visit_tensors(node, visit);
}

}  // namespace

StoredModel::StoredModel(File file) {
  if (file.size() > most_message_bytes) {
    fail<DataLoss>("it takes {} bytes, past protobuf's limit of 2 GB; save it with external data",
                   file.size());
  }
  const File::Time written = file.last_written();
  {
    FileStream stream(file);
    wire::CopyingInputStreamAdaptor buffered(&stream);
    wire::CodedInputStream in(&buffered);
    if (!proto_.ParseFromString(
            without_elements(in, static_cast<int>(file.size()), ModelProto::descriptor(), 0))) {
      fail_malformed();
    }
  }
  require_model();
  file.require_unwritten_since(written);
  own_.emplace(std::move(file), DataFile::Handle::kept);

  const auto find_data = [&](const TensorProto& stored) {
    try {
      for (const Entry& entry : stored.external_data()) {
        if (stored.data_location() == 1 && entry.key() == "location") open_external(entry.value());
      }
    } catch (Error& error) {
      error.surround(fmt::format("the tensor {:?}: ", stored.name()));
      throw;
    }
  };
  visit_tensors(proto_.graph(), find_data);
  for (const FunctionProto& function : proto_.functions()) {
    for (const NodeProto& node : function.node()) visit_tensors(node, find_data);
    for (const AttributeProto& preset : function.attribute_proto())
      visit_tensors(preset, find_data);
  }
}

StoredModel::StoredModel(std::string_view contents) {
  if (contents.size() > most_message_bytes ||
      !proto_.ParseFromArray(contents.data(), static_cast<int>(contents.size()))) {
    fail_malformed();
  }
  require_model();
}

void StoredModel::require_model() const {
  if (!proto_.has_graph() || proto_.opset_import().empty()) fail_malformed();
}

void StoredModel::open_external(const std::string& location) {
  constexpr std::size_t most_open_files = 32;
  if (external_.contains(location)) return;
  external_.try_emplace(
      location, File::open(external_file(own_->path(), location)),
      external_.size() < most_open_files ? DataFile::Handle::kept : DataFile::Handle::closed);
}

std::vector<std::filesystem::path> StoredModel::data_paths() const {
  std::vector<std::filesystem::path> paths;
  paths.reserve(external_.size());
  for (const auto& [location, file] : external_) paths.push_back(file.path());
  return paths;
}

}  // namespace reel::detail::onnx
