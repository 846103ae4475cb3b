// The safetensors format: the length of a JSON header, the header, and all elements with no gaps.
#include <nlohmann/json.hpp>

#include <algorithm>

#include "io/bytes.hpp"
#include "io/file.hpp"
#include "io/limits.hpp"
#include "io/tensor_source.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

using Json = nlohmann::json;

// In the order of DType.
constexpr std::array<std::string_view, 13> safetensors_types = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

constexpr char metadata_key[] = "__metadata__";

std::int64_t size_in(const Json& number) {
  if (!number.is_number_unsigned() || number.get<std::uint64_t>() > INT64_MAX) {
    fail<DataLoss>("a size in its header is not a whole number");
  }
  return number.get<std::int64_t>();
}

// The parser could tell a callback of the depth, but then takes time quadratic in the entries.
void require_shallow(std::string_view json) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted) {
      at += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > most_nesting) {
      fail<DataLoss>("its header nests deeper than the limit of {}", most_nesting);
    }
  }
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
  bool verify(const std::string& /*key*/) const override { return true; }

  void fill(const std::string& key, const Array& into) const override {
    file_.read(start_ + offsets_.at(key), into.data, into.bytes());
    settle_bools(into);
  }

 private:
  void read_header(const std::string& text) {
    require_shallow(text);
    const Json header = Json::parse(text);
    if (!header.is_object()) fail<DataLoss>("its header is not a JSON object");
    std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
    for (const auto& [key, entry] : header.items()) {
      if (key != metadata_key) ranges.push_back(add_entry(key, entry));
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
    const auto* type = std::ranges::find(safetensors_types, entry.at("dtype").get<std::string>());
    const std::int64_t begin = size_in(entry.at("data_offsets").at(0));
    const std::int64_t end = size_in(entry.at("data_offsets").at(1));
    Spec spec{static_cast<DType>(type - safetensors_types.begin()), {}};
    for (const Json& extent : entry.at("shape")) spec.shape.push_back(size_in(extent));
    const bool is_known = type != safetensors_types.end();
    if (end < begin ||
        (is_known && stored_bytes(spec) != static_cast<std::uint64_t>(end - begin))) {
      fail<DataLoss>("\"{}\" has shape {}, but {} bytes", key, spec.shape, end - begin);
    }
    contents_.emplace(key,
                      Listed{is_known ? type_code(spec.dtype) : schema::DT_INVALID, spec.shape});
    offsets_.emplace(key, begin);
    return {begin, end};
  }

  File file_;
  std::uint64_t start_ = 0;
  std::map<std::string, std::uint64_t> offsets_;
};

}  // namespace

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  if (tensors.contains(metadata_key)) {
    fail("safetensors keeps the name \"{}\" for itself", metadata_key);
  }
  // With the widest elements first, every tensor is aligned.
  std::multimap<std::size_t, const NamedTensors::value_type*, std::greater<>> by_width;
  for (const auto& named : tensors) by_width.emplace(item_size(named.second.dtype()), &named);

  Json entries = Json::object();
  std::uint64_t offset = 0;
  for (const auto& [width, named] : by_width) {
    const Tensor& x = named->second;
    entries[named->first] = {{"dtype", safetensors_types.at(static_cast<std::size_t>(x.dtype()))},
                             {"shape", std::vector(x.shape().begin(), x.shape().end())},
                             {"data_offsets", {offset, offset + body(x).bytes()}}};
    offset += body(x).bytes();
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
  for (const auto& [width, named] : by_width) file.append(bytes_of(in_order(named->second)));
  file.finish();
}

std::shared_ptr<const TensorSource> open_safetensors(const std::filesystem::path& path) {
  return std::make_shared<SafetensorsFile>(path);
}

}  // namespace reel::detail
