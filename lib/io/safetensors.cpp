// The safetensors format: the length of a JSON header, the header, and all elements with no gaps.
#include <algorithm>

#include "io/bytes.hpp"
#include "io/file.hpp"
#include "io/json.hpp"
#include "io/tensor_source.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

// In the order of DType.
// As "F32".
std::string safetensors_name(DType dtype) {
  if (dtype == boolean) return "BOOL";
  const char* kind = dtype == bfloat16    ? "BF"
                     : is_floating(dtype) ? "F"
                     : is_complex(dtype)  ? "C"
                     : is_unsigned(dtype) ? "U"
                                          : "I";
  return fmt::format("{}{}", kind, 8 * item_size(dtype));
}

constexpr char metadata_key[] = "__metadata__";

std::int64_t size_in(const Json& number) {
  if (!number.is_number_unsigned() || number.get<std::uint64_t>() > INT64_MAX) {
    fail<DataLoss>("a size in its header is not a whole number");
  }
  return number.get<std::int64_t>();
}

// The type in which its elements are read from the file.
std::optional<DType> stored_type(std::string_view name) {
  if (name == "C64") return DType::complex64;
  if (float8_called(name) != nullptr) return uint8;
  for (const TypeTraits& type : type_table) {
    if (!is_opaque(type.dtype) && safetensors_name(type.dtype) == name) return type.dtype;
  }
  return std::nullopt;
}

class SafetensorsFile final : public TensorSource {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path)
      : TensorSource(path), file_(File::open(path)) {
    const auto length = Cursor(file_.read(0, sizeof start_)).fixed<std::uint64_t>();
    if (length > most_header_bytes) {
      fail<DataLoss>(
          "it is not a safetensors file, or its header is longer than the limit of {} bytes",
          most_header_bytes);
    }
    start_ = sizeof start_ + length;
    try {
      read_header(file_.read(sizeof start_, length));
    } catch (const Json::exception& error) {
      fail<DataLoss>("its header is damaged: {}", error.what());
    }
  }

  Tensor read(const std::string& key, const Spec& spec) const override {
    Tensor result = allocate(spec);
    fill(key, body(result));
    return result;
  }

  // The format has no checksums, and the sizes were checked on opening.
  bool verify(const std::string& key) const override {
    file_.require_unwritten_since(opened_);
    return contents_.at(key).float8 == nullptr;
  }

  void fill(const std::string& key, const Array& into) const override {
    file_.read(start_ + places_.at(key).begin, into.data, into.bytes());
    file_.require_unwritten_since(opened_);
    settle_bools(into);
  }

  std::optional<RawTensor> raw(const std::string& key) const override {
    const Place& place = places_.at(key);
    return RawTensor{place.type, contents_.at(key).shape,
                     read(key, {uint8, {place.end - place.begin}})};
  }

 private:
  struct Place {
    std::string type;
    std::int64_t begin;
    std::int64_t end;
  };

  void read_header(const std::string& text) {
    const Json header = parse_shallow_json(text);
    if (!header.is_object()) fail<DataLoss>("its header is not a JSON object");
    std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
    for (const auto& [key, entry] : header.items()) {
      if (key != metadata_key) {
        ranges.push_back(add_entry(key, entry));
      } else if (entry.is_object()) {
        for (const auto& [name, value] : entry.items()) {
          metadata_.emplace(name, value.is_string() ? value.get<std::string>() : value.dump());
        }
      }
    }
    std::ranges::sort(ranges);
    std::uint64_t reached = 0;
    for (const auto& [begin, end] : ranges) {
      if (std::exchange(reached, end) != begin) {
        fail<DataLoss>("its tensors overlap or leave a gap");
      }
    }
    if (reached > file_.size() - start_) fail<DataLoss>("it is cut short");
  }

  std::pair<std::uint64_t, std::uint64_t> add_entry(const std::string& key, const Json& entry) {
    const auto name = entry.at("dtype").get<std::string>();
    const std::optional<DType> type = stored_type(name);
    const std::int64_t begin = size_in(entry.at("data_offsets").at(0));
    const std::int64_t end = size_in(entry.at("data_offsets").at(1));
    Spec spec{type.value_or(uint8), {}};
    for (const Json& extent : entry.at("shape")) spec.shape.push_back(size_in(extent));
    if (end < begin || (type && stored_bytes(spec) != static_cast<std::uint64_t>(end - begin))) {
      fail<DataLoss>("\"{}\" has shape {}, but {} bytes", key, spec.shape, end - begin);
    }
    Listed listed{type_code(spec.dtype), spec.shape};
    if (const Float8* float8 = float8_called(name)) {
      listed = {type_code(float32), spec.shape, float8, true};
    } else if (!type) {
      listed.type_code = schema::DT_INVALID;
      listed.obstacle = fmt::format("it is {:.20}", name);
    }
    contents_.emplace(key, std::move(listed));
    places_.emplace(key, Place{name, begin, end});
    return {begin, end};
  }

  File file_;
  File::Time opened_ = file_.last_written();
  std::uint64_t start_ = 0;
  std::map<std::string, Place> places_;
};

}  // namespace

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const SafetensorsExtras& extras) {
  if (tensors.contains(metadata_key)) {
    fail("safetensors keeps the name \"{}\" for itself", metadata_key);
  }
  // With the widest elements first, every tensor is aligned.
  std::multimap<std::size_t, std::pair<std::string, RawTensor>, std::greater<>> by_width;
  for (const auto& [key, x] : tensors) {
    const std::string type = safetensors_name(x.dtype());
    by_width.emplace(item_size(x.dtype()), std::pair(key, RawTensor{type, x.shape(), x}));
  }
  for (const auto& named : extras.raw) {
    by_width.emplace(item_size(stored_type(named.second.type).value_or(uint8)), named);
  }

  Json entries = Json::object();
  if (!extras.metadata.empty()) entries[metadata_key] = extras.metadata;
  std::uint64_t offset = 0;
  for (const auto& [width, named] : by_width) {
    const auto& [type, shape, bytes] = named.second;
    entries[named.first] = {{"dtype", type},
                            {"shape", std::vector(shape.begin(), shape.end())},
                            {"data_offsets", {offset, offset + body(bytes).bytes()}}};
    offset += body(bytes).bytes();
  }
  std::string header;
  try {
    header = entries.dump();
  } catch (const Json::exception&) {
    fail("the names in a safetensors file must be UTF-8");
  }
  header.append(-header.size() % 8, ' ');
  std::string length;
  put_fixed<std::uint64_t>(length, header.size());

  File file = File::create(path);
  file.append(length + header);
  for (const auto& [width, named] : by_width) file.append(bytes_of(in_order(named.second.bytes)));
  file.finish();
}

std::shared_ptr<const TensorSource> open_safetensors(const std::filesystem::path& path) {
  return std::make_shared<SafetensorsFile>(path);
}

}  // namespace reel::detail
