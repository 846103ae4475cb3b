#include "trace/formats/onnx/stored_model.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <cmath>
#include <unordered_map>

#include "core/limits.hpp"
#include "io/limits.hpp"
#include "io/skipping_stream.hpp"

namespace reel::detail::onnx {
namespace {

namespace wire = google::protobuf::io;
using google::protobuf::Descriptor;
using google::protobuf::internal::WireFormatLite;

[[noreturn]] void fail_malformed() {
  fail<DataLoss>("it starts as an ONNX model, but is damaged or cut short");
}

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

// PyTorch's older exporter keeps one of several parameters that are equal, as fresh ones often are,
// and gives the others by nodes. They must train apart. One that a model shares has no such node.
void untie_equal_parameters(GraphProto& graph) {
  std::unordered_map<std::string_view, const TensorProto*> stored;
  for (const TensorProto& each : graph.initializer()) stored.emplace(each.name(), &each);
  auto& nodes = *graph.mutable_node();
  const auto stands_for_parameter = [&](const NodeProto& node) {
    if (node.op_type() != "Identity" || !node.name().starts_with("Identity_") ||
        node.input_size() != 1 || node.output_size() != 1 || !stored.contains(node.input(0))) {
      return false;
    }
    // The results of the model's own ops are numbered, or have a scope.
    if (node.output(0).find_first_not_of("0123456789") == std::string::npos ||
        node.output(0).starts_with('/'))
      return false;
    TensorProto& twin = *graph.add_initializer() = *stored.at(node.input(0));
    twin.set_name(node.output(0));
    stored.emplace(twin.name(), &twin);
    return true;
  };
  int kept = 0;
  for (int index = 0; index < nodes.size(); ++index) {
    if (!stands_for_parameter(nodes[index])) nodes.SwapElements(kept++, index);
  }
  nodes.DeleteSubrange(kept, nodes.size() - kept);
}

// All the tensors of a model, wherever they lie.
struct Inventory {
  explicit Inventory(const ModelProto& model) {
    add(model.graph());
    for (const FunctionProto& function : model.functions()) {
      add_all(function.node());
      add_all(function.attribute_proto());
    }
  }

  void add_all(const auto& messages) {
    for (const auto& message : messages) add(message);
  }
  void add(const TensorProto& stored) { dense.push_back(&stored); }
  void add(const NodeProto& node) { add_all(node.attribute()); }

  void add(const SparseTensorProto& stored) {
    add(stored.values());
    add(stored.indices());
    double elements = 1;
    for (const std::int64_t extent : stored.dims())
      elements *= std::abs(static_cast<double>(extent));
    sparse_bytes +=
        elements * static_cast<double>(item_size(file_type(stored.values().data_type()).dtype));
  }

  void add(const AttributeProto& attribute) {
    if (attribute.has_t()) add(attribute.t());
    if (attribute.has_sparse_tensor()) add(attribute.sparse_tensor());
    if (attribute.has_g()) add(attribute.g());
  }

  void add(const GraphProto& graph) {
    add_all(graph.initializer());
    add_all(graph.sparse_initializer());
    add_all(graph.node());
  }

  std::vector<const TensorProto*> dense;
  double sparse_bytes = 0;  // once they are expanded
};

}  // namespace

StoredModel::StoredModel(File file) {
  if (file.size() > most_message_bytes) {
    fail<DataLoss>("it takes {} bytes, past protobuf's limit of 2 GB; save it with external data",
                   file.size());
  }
  const File::Time written = file.last_written();
  {
    SkippingStream stream(file);
    wire::CopyingInputStreamAdaptor buffered(&stream);
    wire::CodedInputStream in(&buffered);
    if (!proto_.ParseFromString(
            without_elements(in, static_cast<int>(file.size()), ModelProto::descriptor(), 0))) {
      fail_malformed();
    }
  }
  file.require_unwritten_since(written);
  own_.emplace(std::move(file), DataFile::Handle::kept);
  look_over();
}

StoredModel::StoredModel(std::string_view contents) {
  if (contents.size() > most_message_bytes ||
      !proto_.ParseFromArray(contents.data(), static_cast<int>(contents.size()))) {
    fail_malformed();
  }
  look_over();
}

void StoredModel::look_over() {
  if (!proto_.has_graph() || proto_.opset_import().empty()) fail_malformed();
  if (proto_.producer_name() == "pytorch") untie_equal_parameters(*proto_.mutable_graph());
  const Inventory tensors(proto_);
  if (tensors.sparse_bytes > most_message_bytes)
    fail<DataLoss>("its sparse tensors expand past the limit of 2 GB");
  for (const TensorProto* stored : tensors.dense) {
    for (const Entry& entry : stored->external_data()) {
      if (stored->data_location() != 1 || entry.key() != "location") continue;
      about("the tensor", stored->name(), [&] { open_external(entry.value()); });
    }
  }
}

void StoredModel::open_external(const std::string& location) {
  constexpr std::size_t most_open_files = 32;
  if (!own_ || external_.contains(location)) return;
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
