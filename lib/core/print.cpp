// NumPy's way of printing an array.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <ostream>
#include <vector>

#include <reel/tensor.hpp>

#include "core/body.hpp"
#include "core/element.hpp"
#include "core/placement.hpp"
#include "core/rows.hpp"

namespace reel {
namespace detail {
namespace {

constexpr std::int64_t most_shown_in_full = 1000;
constexpr std::int64_t edge_items = 3;
constexpr std::size_t line_width = 75;
constexpr int most_decimals = 8;
constexpr std::int64_t gap = -1;

// The positions shown along an axis, with `gap` for those left out.
Dims shown_positions(const Array& array, int axis) {
  const std::int64_t extent = array.shape[axis];
  Dims positions;
  for (std::int64_t i = 0; i < extent; ++i) {
    if (array.size > most_shown_in_full && extent > 2 * edge_items && i == edge_items) {
      positions.push_back(gap);
      i = extent - edge_items;
    }
    positions.push_back(i);
  }
  return positions;
}

template <class T>
void collect_shown(const Array& array, int axis, std::int64_t offset, std::vector<T>& values) {
  if (axis == array.rank()) {
    values.push_back(array.as<T>()[offset]);
    return;
  }
  for (const std::int64_t position : shown_positions(array, axis)) {
    if (position == gap) {
      continue;
    }
    collect_shown(array, axis + 1, offset + position * array.strides[axis], values);
  }
}

// A finite number as the parts that are aligned: whole.fraction e exponent.
struct Digits {
  std::string whole;
  std::string fraction;
  int exponent = 0;
};

// With the fewest decimals that read back as the same number, up to `limit`.
template <class T>
Digits shortest_digits(T number, bool scientific, int limit) {
  const auto value = convert<double>(number);
  std::string text;
  for (int decimals = 0; decimals <= limit; ++decimals) {
    text = scientific ? fmt::format("{:.{}e}", value, decimals)
                      : fmt::format("{:.{}f}", value, decimals);
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    if (convert<double>(convert<T>(parsed)) == value) {
      break;
    }
  }
  Digits digits;
  if (const std::size_t e = text.find('e'); e != std::string::npos) {
    digits.exponent = std::stoi(text.substr(e + 1));
    text.resize(e);
  }
  const std::size_t point = std::min(text.find('.'), text.size());
  digits.whole = text.substr(0, point);
  digits.fraction = text.substr(std::min(point + 1, text.size()));
  digits.fraction.erase(digits.fraction.find_last_not_of('0') + 1);
  return digits;
}

std::string special_text(double value) {
  if (std::isnan(value)) {
    return "nan";
  }
  return value < 0 ? "-inf" : "inf";
}

template <class T>
std::string scalar_text(T number) {
  const auto value = convert<double>(number);
  if (!std::isfinite(value)) {
    return special_text(value);
  }
  const bool scientific = value != 0 && (std::abs(value) >= 1e16 || std::abs(value) < 1e-4);
  const Digits digits = shortest_digits(number, scientific, 24);
  if (!scientific) {
    return digits.whole + "." + (digits.fraction.empty() ? "0" : digits.fraction);
  }
  return fmt::format("{}{}{}e{:+03}", digits.whole, digits.fraction.empty() ? "" : ".",
                     digits.fraction, digits.exponent);
}

template <class T>
bool needs_exponents(const std::vector<T>& values) {
  double least = INFINITY;
  double most = 0;
  for (const T number : values) {
    const double size = std::abs(convert<double>(number));
    if (size == 0 || !std::isfinite(size)) {
      continue;
    }
    least = std::min(least, size);
    most = std::max(most, size);
  }
  return most >= 1e8 || least < 1e-4 || most / least > 1e3;
}

// Texts with their decimal points lined up.
template <class T>
std::vector<std::string> float_texts(const std::vector<T>& values) {
  const bool scientific = needs_exponents(values);
  std::vector<Digits> all;
  std::size_t decimals = 0;
  std::size_t exponent_width = 3;
  for (const T number : values) {
    const bool finite = std::isfinite(convert<double>(number));
    all.push_back(finite ? shortest_digits(number, scientific, most_decimals) : Digits{});
    decimals = std::max(decimals, all.back().fraction.size());
    if (std::abs(all.back().exponent) >= 100) {
      exponent_width = 4;
    }
  }
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto& [whole, fraction, exponent] = all[i];
    if (whole.empty()) {
      texts.push_back(special_text(convert<double>(values[i])));
    } else if (scientific) {
      texts.push_back(
          fmt::format("{}.{:0<{}}e{:+0{}}", whole, fraction, decimals, exponent, exponent_width));
    } else {
      texts.push_back(fmt::format("{}.{:<{}}", whole, fraction, decimals));
    }
  }
  return texts;
}

// The shown elements in row-major order, all of one width.
template <class T>
std::vector<std::string> element_texts(const Array& array) {
  std::vector<T> values;
  collect_shown(array, 0, 0, values);
  std::vector<std::string> texts;
  if constexpr (is_floating(dtype_of<T>)) {
    if (array.rank() == 0) {
      return {scalar_text(values[0])};
    }
    texts = float_texts(values);
  } else if constexpr (std::is_same_v<T, bool>) {
    const char* truth = array.rank() == 0 ? "True" : " True";
    for (const bool value : values) {
      texts.emplace_back(value ? truth : "False");
    }
  } else {
    for (const T value : values) {
      texts.push_back(fmt::to_string(+value));
    }
  }
  const std::size_t width = std::ranges::max(texts, {}, &std::string::size).size();
  for (std::string& text : texts) {
    text.insert(0, width - text.size(), ' ');
  }
  return texts;
}

std::vector<std::string> string_texts(const Array& array) {
  std::vector<const std::string*> values;
  collect_shown(array, 0, 0, values);
  std::vector<std::string> texts(values.size());
  std::ranges::transform(values, texts.begin(),
                         [](const std::string* each) { return fmt::format("{:?}", *each); });
  return texts;
}

class Page {
 public:
  Page(const Array& array, std::vector<std::string> texts)
      : array_(array), texts_(std::move(texts)) {}

  std::string write() && {
    if (array_.rank() == 0) {
      return texts_[0];
    }
    write_axis(0);
    return std::move(text_);
  }

 private:
  void write_axis(int axis) {
    text_ += '[';
    bool first = true;
    for (const std::int64_t position : shown_positions(array_, axis)) {
      const bool innermost = axis + 1 == array_.rank();
      const std::string word = position == gap ? "..." : innermost ? texts_[next_++] : "";
      if (!std::exchange(first, false)) {
        separate(axis, word.size());
      }
      text_ += word;
      if (word.empty()) {
        write_axis(axis + 1);
      }
    }
    text_ += ']';
  }

  void separate(int axis, std::size_t next_width) {
    const auto rank = static_cast<std::size_t>(array_.rank());
    const std::size_t indent = static_cast<std::size_t>(axis) + 1;
    if (indent == rank) {
      const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
      if (column + 1 + next_width + rank <= line_width) {
        text_ += ' ';
        return;
      }
      text_.erase(text_.find_last_not_of(' ') + 1);
    }
    text_.append(std::max<std::size_t>(rank - indent, 1), '\n').append(indent, ' ');
  }

  const Array& array_;
  std::vector<std::string> texts_;
  std::size_t next_ = 0;
  std::string text_;
};

}  // namespace
}  // namespace detail

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) {
    return "Tensor(undefined)";
  }
  if (!tensor.has_value() || tensor.dtype() == DType::variant ||
      detail::is_complex(tensor.dtype())) {
    return fmt::format("Tensor(\"{}\", {})", tensor.name(), detail::describe(tensor));
  }
  const Tensor on_host = detail::moved_to(tensor, cpu());
  const detail::Array& array = detail::body(detail::in_memory(on_host));
  if (array.size == 0) {
    return "[]";
  }
  auto texts = array.dtype == DType::string
                   ? detail::string_texts(array)
                   : detail::with_element_type(
                         array.dtype, [&]<class T>() { return detail::element_texts<T>(array); });
  return detail::Page(array, std::move(texts)).write();
}

void print(const Tensor& tensor) { std::puts(to_string(tensor).c_str()); }

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace reel
