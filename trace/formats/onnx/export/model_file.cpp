// Writes a draft. The weights go from their tensors to the disk in pieces, and never into a
// message.
#include <set>

#include <reel/strings.hpp>

#include "io/bytes.hpp"
#include "io/crc32c.hpp"
#include "io/file_kind.hpp"
#include "io/folder_lock.hpp"
#include "io/temporary.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "trace/formats/onnx/export/draft.hpp"
#include "trace/formats/onnx/stored_model.hpp"

namespace reel::detail::onnx::exporting {
namespace {

namespace fs = std::filesystem;

// Protobuf parses no larger message.
constexpr std::uint64_t most_model_bytes = INT32_MAX;
// Smaller tensors stay in the model, where inference of shapes can read them.
constexpr std::uint64_t least_external_bytes = 1024;
// A page, so that a runtime can map the file.
constexpr std::uint64_t external_alignment = 4096;
constexpr std::uint64_t most_piece_bytes = 16 << 20;

// The bytes of `x` in row-major order. Only a piece at a time is copied, if it is not stored so.
void for_each_piece(const Tensor& x, FunctionRef<void(std::string_view)> take) {
  const std::uint64_t bytes = body(x).bytes();
  if (bytes <= most_piece_bytes) return take(bytes_of(in_order(x)));
  const std::int64_t rows = x.shape()[0];
  if (rows == 1) return for_each_piece(x(0), take);
  for_each_piece(x(Slice{0, rows / 2}), take);
  for_each_piece(x(Slice{rows / 2}), take);
}

// The tag and the length in front of a field that holds bytes or a message.
std::string field_start(int number, std::uint64_t bytes) {
  constexpr int delimited = 2;
  std::string start;
  put_varint(start, number << 3 | delimited);
  put_varint(start, bytes);
  return start;
}

struct Initializer {
  Initializer(const std::string& name, const Tensor& x) {
    head.set_name(name);
    head.set_data_type(file_type(x.dtype()).code);
    head.mutable_dims()->Add(x.shape().begin(), x.shape().end());
    if (x.dtype() != DType::string) {
      raw = x;
      return;
    }
    for (std::string& text : strings_of(x)) head.add_string_data(std::move(text));
  }

  std::uint64_t raw_bytes() const { return raw.defined() ? body(raw).bytes() : 0; }

  // As a field of the graph, all that comes before the bytes of `raw`.
  std::string start() const {
    std::string fields = head.SerializeAsString();
    if (raw.defined()) fields += field_start(TensorProto::kRawDataFieldNumber, raw_bytes());
    return field_start(GraphProto::kInitializerFieldNumber, fields.size() + raw_bytes()) + fields;
  }

  void add_external_entry(const char* key, const std::string& value) {
    Entry& entry = *head.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }

  TensorProto head;
  Tensor raw;  // undefined if the model holds the elements in another way, or does not
};

class ModelWriter {
 public:
  explicit ModelWriter(Draft draft) : model_(std::move(draft.model)) {
    graph_.Swap(model_.mutable_graph());
    model_.clear_graph();
    for (const auto& [name, value] : draft.initializers) initializers_.emplace_back(name, value);
  }

  bool fits_in_one_file() const {
    return model_.ByteSizeLong() +
               field_start(ModelProto::kGraphFieldNumber, graph_bytes()).size() + graph_bytes() <=
           most_model_bytes;
  }

  // Moves the large tensors to a new file at `draft`. Gives the name that the model knows it by, or
  // none if there are none.
  std::string write_data(const fs::path& draft, const std::string& model_name) {
    File file = File::create(draft);
    std::uint64_t size = 0;
    std::uint32_t checksum = 0;
    const auto append = [&](std::string_view bytes) {
      file.append(bytes);
      size += bytes.size();
      checksum = crc32c(bytes, checksum);
    };
    std::vector<Initializer*> moved;
    for (Initializer& each : initializers_) {
      if (each.raw_bytes() < least_external_bytes) continue;
      if (each.raw_bytes() >= external_alignment)
        append(std::string(-size % external_alignment, '\0'));
      each.head.set_data_location(1);
      each.add_external_entry("offset", std::to_string(size));
      each.add_external_entry("length", std::to_string(each.raw_bytes()));
      for_each_piece(std::exchange(each.raw, {}), append);
      moved.push_back(&each);
    }
    file.finish();
    std::string name = moved.empty() ? "" : fmt::format("{}.{:08x}.data", model_name, checksum);
    for (Initializer* each : moved) each->add_external_entry("location", name);
    return name;
  }

  void write(const fs::path& draft) const {
    if (!fits_in_one_file())
      fail<ResourceExhausted>("save_onnx: the model is past 2 GB even without its weights");
    File file = File::create(draft);
    std::string pending = model_.SerializeAsString() +
                          field_start(ModelProto::kGraphFieldNumber, graph_bytes()) +
                          graph_.SerializeAsString();
    for (const Initializer& each : initializers_) {
      pending += each.start();
      if (each.raw_bytes() == 0) continue;
      file.append(std::exchange(pending, {}));
      for_each_piece(each.raw, [&](std::string_view bytes) { file.append(bytes); });
    }
    file.append(pending);
    file.finish();
  }

 private:
  std::uint64_t graph_bytes() const {
    std::uint64_t bytes = graph_.ByteSizeLong();
    for (const Initializer& each : initializers_) bytes += each.start().size() + each.raw_bytes();
    return bytes;
  }

  ModelProto model_;  // without its graph
  GraphProto graph_;  // without its initializers
  std::vector<Initializer> initializers_;
};

bool is_data_of(const std::string& model_name, std::string_view name) {
  constexpr std::size_t digits = 8;
  const std::size_t first = model_name.size() + 1;
  return name.starts_with(model_name + '.') &&
         name.find_first_not_of("0123456789abcdef", first) == first + digits &&
         name.substr(first + digits) == ".data";
}

// Those that any model in `folder` has its weights in, as a copy of an earlier one may.
std::set<std::string> data_in_use(const fs::path& folder) {
  std::set<std::string> names;
  for (const std::string& name : names_in(folder)) {
    try {
      if (!is_file(folder / name) || !is_onnx(File::open(folder / name))) continue;
      for (const fs::path& data : StoredModel(File::open(folder / name)).data_paths())
        names.insert(data.filename());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no run could use that model either
    }
  }
  return names;
}

}  // namespace

// The data's name has its checksum. So the old model keeps its own data until the new one takes its
// place, in one step.
void write_model(const fs::path& path, Draft draft, bool external_data) {
  for (const std::string& warning : draft.warnings) warn("save_onnx: " + warning);
  const fs::path target = behind_links(replaceable_file(path));
  const fs::path folder = folder_of(target);
  const std::string model_name = target.filename().string();
  ModelWriter writer(std::move(draft));
  const Temporary temporary(target);
  const fs::path data_draft = temporary.path().string() + ".data";
  const std::string data_name =
      external_data || !writer.fits_in_one_file() ? writer.write_data(data_draft, model_name) : "";
  writer.write(temporary.path());

  const FolderLock lock(folder, Lock::exclusive);
  if (!data_name.empty()) {
    copy_attributes(target, data_draft);
    rename_file(data_draft, folder / data_name);
    sync_folder_of(target);
  }
  temporary.commit();
  std::vector<std::string> earlier = names_in(folder);
  std::erase_if(earlier, [&](const auto& name) {
    return name == data_name || !is_data_of(model_name, name);
  });
  if (earlier.empty()) return;
  const std::set<std::string> in_use = data_in_use(folder);
  for (const std::string& name : earlier) {
    if (!in_use.contains(name)) remove_file(folder / name);
  }
}

}  // namespace reel::detail::onnx::exporting
