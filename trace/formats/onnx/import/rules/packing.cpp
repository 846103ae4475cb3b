// Codes that share bytes or words. All of it is a change of radix along the last axis.
#include <bit>
#include <numeric>

#include "trace/formats/onnx/import/rules/quantized.hpp"

namespace reel::detail::onnx {
namespace {

Tensor powers_of(std::int64_t radix, std::int64_t count) {
  std::vector<std::int64_t> powers{1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
  return tensor(powers);
}

// Each number as so many digits, the lowest first.
Tensor digits_of(const Tensor& numbers, std::int64_t radix, std::int64_t count) {
  const Tensor shifted =
      floor_divide(expand_dims(cast(numbers, int64), -1), powers_of(radix, count));
  return merge_axes(mod(shifted, radix), numbers.rank() - 1, 2);
}

// The way back. Zeros fill the last number.
Tensor numbers_of(const Tensor& digits, std::int64_t radix, std::int64_t count) {
  const Tensor rows = extents_of(digits, 0, -1);
  const Tensor numbers = -floor_divide(-extent_of(digits, -1), count);
  const Tensor rest = filled(joined({rows, numbers * count - extent_of(digits, -1)}), 0, int64);
  const Tensor whole = concat({cast(digits, int64), rest}, -1);
  return sum(reshape(whole, joined({rows, numbers, count})) * powers_of(radix, count), -1);
}

// Numbers of `from` bits as numbers of `to` bits.
Tensor regrouped(const Tensor& numbers, int from, int to) {
  const int unit = std::gcd(from, to);
  const std::int64_t radix = std::int64_t{1} << unit;
  return numbers_of(digits_of(numbers, radix, from / unit), radix, to / unit);
}

// How Pack and Unpack make one number of a group of codes.
struct Grouping {
  explicit Grouping(const Op& op) {
    const auto has = [&](std::string_view name) { return op.find(name) != nullptr; };
    if (!has("bits")) {
      radix = op.integer("radix");
      size = op.integer("group_size");
    } else if (const std::int64_t given = op.integer("bits");
               given >= 1 && given <= 8 && !has("radix") && !has("group_size")) {
      radix = std::int64_t{1} << given;
    }
    if (radix < 2 || radix > 256 || size < 1) {
      fail<BadGraph>("it needs bits from 1 to 8, or else a radix from 2 to 256 and a group_size");
    }
    std::int64_t numbers = 1;
    for (std::int64_t i = 0; i < size; ++i) {
      if (numbers > INT64_MAX / radix) fail<BadGraph>("a group does not fit in an int64");
      numbers *= radix;
    }
    bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(numbers - 1)));
  }

  std::int64_t radix = 0;
  std::int64_t size = 1;
  int bits;  // of a group
};

int word_bits(DType words) {
  if (words != uint8 && words != uint32) fail<BadGraph>("its words cannot be {}", words);
  return words == uint8 ? 8 : 32;
}

}  // namespace

Tensor unpacked_bytes(const Tensor& bytes, std::int64_t bits) {
  if (bytes.dtype() != uint8) fail("packed codes must be uint8, got {}", describe(bytes));
  if (bits < 1 || bits > 8) fail<BadGraph>("a code cannot have {} bits", bits);
  if (8 % bits != 0) fail<Unimplemented>("its codes have {} bits", bits);
  const int last = known_rank(bytes, 1) - 1;
  if (bits == 8) return bytes;
  std::vector<Tensor> codes;
  for (std::int64_t shift = 0; shift < 8; shift += bits) {
    codes.push_back(right_shift(bytes, shift) & ((1 << bits) - 1));
  }
  return merge_axes(stack(codes, -1), last, 2);
}

Values packed(const Op& op) {
  const Grouping group(op);
  const DType words = op.type("output_type", uint8).dtype;
  require(op[0], Accepts::integers);
  known_rank(op[0], 1);
  return along(op.axis(-1), op[0], [&](const Tensor& codes) {
    const Tensor groups = numbers_of(codes, group.radix, group.size);
    return cast(regrouped(groups, group.bits, word_bits(words)), words);
  });
}

Values unpacked(const Op& op) {
  const Grouping group(op);
  const int bits = word_bits(op[0].dtype());
  const int axis = op.axis(-1);
  const Dims given = op.constants(1);
  if (given.size() != 1 || given[0] < 0 || given[0] > INT64_MAX / 128) {
    fail("its count must be one number that is not negative");
  }
  const std::int64_t groups = (given[0] + group.size - 1) / group.size;
  const std::int64_t words = (groups * group.bits + bits - 1) / bits;
  known_rank(op[0], 1);
  return along(axis, op[0], [&](const Tensor& x) {
    const Tensor whole = with_shape(x, joined({extents_of(x, 0, -1), words}), "the packed codes");
    const Tensor codes = digits_of(regrouped(whole, bits, group.bits), group.radix, group.size);
    return cast(codes(ellipsis, Slice{0, given[0]}), uint8);
  });
}

}  // namespace reel::detail::onnx
