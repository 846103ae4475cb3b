#include "io/npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include <reel/shaping.hpp>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/strings.hpp"
#include "io/bytes.hpp"
#include "io/encoding.hpp"
#include "io/file.hpp"
#include "io/limits.hpp"
#include "io/tensor_source.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

char kind_of(DType dtype) {
  if (is_complex(dtype)) return 'c';
  if (is_opaque(dtype)) return '?';
  if (is_floating(dtype)) return 'f';
  return dtype == boolean ? 'b' : is_unsigned(dtype) ? 'u' : 'i';
}

// What follows the colon after `key`.
std::string_view field(std::string_view dictionary, std::string_view key) {
  const std::size_t colon = dictionary.find(':', dictionary.find(key));
  const std::size_t start =
      colon == std::string_view::npos ? colon : dictionary.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail<DataLoss>("its header has no {}", key);
  return dictionary.substr(start);
}

// Python 2 wrote long numbers as "3L".
Shape shape_in_tuple(std::string_view text) {
  const std::size_t end = text.find(')');
  if (text[0] != '(' || end == std::string_view::npos) fail<DataLoss>("its shape is not a tuple");
  Shape shape;
  for (std::size_t at = 1;
       (at = text.find_first_not_of(" ,L", at)) < end && shape.rank() <= most_axes;) {
    std::int64_t extent = 0;
    const auto [next, error] = std::from_chars(&text[at], &text[end], extent);
    if (error != std::errc()) fail<DataLoss>("its shape is not a tuple of sizes");
    shape.push_back(extent);
    at = next - text.data();
  }
  return shape;
}

void read_type(std::string_view text, NpyHeader& header) {
  if (text[0] != '\'' && text[0] != '"') fail<Unimplemented>("it holds records, not numbers");
  std::string_view code = text.substr(1, text.find(text[0], 1) - 1);
  const std::string_view whole = code;
  header.big_endian = code.starts_with('>');
  code.remove_prefix(std::min(code.find_first_not_of("<>|="), code.size()));
  header.kind = code.empty() ? '\0' : code[0];
  if (header.kind == 'O') {
    fail<PickledArray>("it holds pickled Python objects, which only Python can read");
  }
  std::uint32_t count = 0;
  if (!code.empty()) std::from_chars(code.data() + 1, code.data() + code.size(), count);
  header.item_bytes = std::uint64_t{count} * (header.kind == 'U' ? 4 : 1);
  if ((header.kind == 'S' || header.kind == 'U') && count > 0) {
    header.spec.dtype = DType::string;
    return;
  }
  for (const TypeTraits& type : type_table) {
    header.spec.dtype = type.dtype;
    if (header.kind != '?' && kind_of(header.spec.dtype) == header.kind &&
        item_size(header.spec.dtype) == count) {
      return;
    }
  }
  fail<Unimplemented>("reel has no type for NumPy's \"{}\"", whole.substr(0, 20));
}

// Each string is padded with zeros, and under 'U' is in UTF-32.
Tensor read_strings(const NpyHeader& header, ByteSource next, const Shape& shape) {
  std::vector<std::string> strings;  // grown as they come, since an archive may claim any size
  std::string item;
  for (std::int64_t left = shape.size(); left > 0; --left) {
    std::string& text = strings.emplace_back();
    item.resize(header.item_bytes);
    next(item.data(), item.size());
    if (header.kind == 'S') {
      text = item;
    } else {
      if (header.big_endian) swap_bytes(item, 4);
      for (Cursor points(item); !points.rest().empty();) {
        append_utf8(text, points.fixed<char32_t>());
      }
    }
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return string_tensor(std::move(strings), shape);
}

class NpyFile final : public TensorSource {
 public:
  explicit NpyFile(const std::filesystem::path& path)
      : TensorSource(path), file_(File::open(path)), header_(from(start_), file_.size()) {
    contents_.emplace(path.stem(), header_.listed());
  }

  Tensor read(const std::string& /*key*/, const Spec& /*spec*/) const override {
    std::uint64_t offset = start_;
    Tensor result = header_.read_elements(from(offset));
    file_.require_unwritten_since(opened_);
    return result;
  }

 private:
  std::function<void(void*, std::size_t)> from(std::uint64_t& offset) const {
    return [&](void* destination, std::size_t bytes) {
      file_.read(std::exchange(offset, offset + bytes), destination, bytes);
    };
  }

  File file_;
  File::Time opened_ = file_.last_written();
  std::uint64_t start_ = 0;
  NpyHeader header_;
};

}  // namespace

NpyHeader::NpyHeader(ByteSource next, std::uint64_t size) {
  std::array<char, npy_magic.size() + 2> start{};
  next(start.data(), start.size());
  if (std::string_view(start.data(), npy_magic.size()) != npy_magic) {
    fail<DataLoss>("it is not a .npy file");
  }
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (version < 1 || version > 3) {
    fail<Unimplemented>("it is of format {}, and reel reads 1 to 3", version);
  }
  std::uint64_t length = 0;
  const std::size_t width = version == 1 ? 2 : 4;
  next(&length, width);
  if (length > most_header_bytes) {
    fail<DataLoss>("its header is longer than the limit of {} bytes", most_header_bytes);
  }
  if (start.size() + width + length > size) fail<DataLoss>("it is cut short within its header");
  std::string dictionary(length, '\0');
  next(dictionary.data(), length);

  read_type(field(dictionary, "descr"), *this);
  column_major = field(dictionary, "fortran_order").starts_with("True");
  spec.shape = shape_in_tuple(field(dictionary, "shape"));
  if (stored_bytes({uint8, spec.shape}) > (size - start.size() - width - length) / item_bytes) {
    fail<DataLoss>("it is cut short: {} bytes cannot hold {}", size,
                   describe(spec.dtype, spec.shape));
  }
}

TensorSource::Listed NpyHeader::listed() const {
  return {type_code(spec.dtype), spec.shape, nullptr, spec.dtype == float32};
}

Tensor NpyHeader::read_elements(ByteSource next) const {
  Dims extents(spec.shape.begin(), spec.shape.end());
  if (column_major) std::ranges::reverse(extents);
  Tensor stored;
  if (spec.dtype == DType::string) {
    stored = read_strings(*this, next, Shape(extents));
  } else {
    stored = allocate({spec.dtype, Shape(extents)});
    const Body& elements = body(stored);
    next(elements.data, elements.bytes());
    if (big_endian) {
      swap_bytes({elements.as<char>(), elements.bytes()}, item_bytes / (kind == 'c' ? 2 : 1));
    }
    settle_bools(elements);
  }
  const Unobserved unobserved;
  return column_major ? dense_copy(transpose(stored)) : stored;
}

std::string npy_header_for(const Tensor& x) {
  constexpr std::size_t alignment = 64;
  const std::size_t width = item_size(x.dtype());
  std::string dictionary =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  width == 1 ? '|' : '<', kind_of(x.dtype()), width,
                  fmt::join(x.shape().begin(), x.shape().end(), ", "), x.rank() == 1 ? "," : "");
  std::string header = std::string(npy_magic) + '\1' + '\0';
  dictionary.append(alignment - 1 - (header.size() + 2 + dictionary.size()) % alignment, ' ') +=
      '\n';
  put_fixed(header, static_cast<std::uint16_t>(dictionary.size()));
  return header + dictionary;
}

void write_npy(const std::filesystem::path& path, const Tensor& x) {
  File file = File::create(path);
  file.append(npy_header_for(x));
  file.append(bytes_of(in_order(x)));
  file.finish();
}

std::shared_ptr<const TensorSource> open_npy(const std::filesystem::path& path) {
  return std::make_shared<NpyFile>(path);
}

}  // namespace reel::detail
