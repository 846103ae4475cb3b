// Ops on strings and tokens. They are plain C++, so they run when their inputs have values.
#include <charconv>
#include <cmath>

#include <reel/strings.hpp>

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

using Texts = std::vector<std::string>;

// Calls `visit` for each pair of inputs 0 and 1, and gives the shape that they broadcast to.
template <class Visit>
Shape visit_pairs(const Op& op, const Visit& visit) {
  Shape shape = broadcast_shapes(on_host(op, 0).shape(), on_host(op, 1).shape());
  const Texts a = strings_of(broadcast_to(on_host(op, 0), shape));
  const Texts b = strings_of(broadcast_to(on_host(op, 1), shape));
  for (std::size_t i = 0; i < a.size(); ++i) visit(a[i], b[i]);
  return shape;
}

Values concatenated(const Op& op) {
  Texts results;
  const Shape shape =
      visit_pairs(op, [&](const auto& a, const auto& b) { results.push_back(a + b); });
  return string_tensor(std::move(results), shape);
}

// With no delimiter, runs of spaces part the words.
Texts parts_of(std::string_view text, std::string_view delimiter, std::int64_t most_cuts) {
  const bool by_spaces = delimiter.empty();
  if (by_spaces) text = text.substr(0, text.find_last_not_of(' ') + 1);
  for (Texts parts;;) {
    if (by_spaces) text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    if (by_spaces && text.empty()) return parts;
    const std::size_t end = std::ssize(parts) == most_cuts ? std::string_view::npos
                                                           : text.find(by_spaces ? " " : delimiter);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + delimiter.size());
  }
}

Values cut_at_delimiter(const Op& op) {
  const std::string_view delimiter = op.text("delimiter", "");
  const std::int64_t most_cuts = op.integer("maxsplit", -1);
  std::vector<Texts> rows;
  std::vector<std::int64_t> counts;
  for (const std::string& text : strings_of(on_host(op, 0))) {
    counts.push_back(std::ssize(rows.emplace_back(parts_of(text, delimiter, most_cuts))));
  }
  Shape shape = op[0].shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  Texts all;
  for (Texts& row : rows) {
    row.resize(shape[-1]);
    std::ranges::move(row, std::back_inserter(all));
  }
  return {string_tensor(std::move(all), shape), tensor(counts, op[0].shape())};
}

// The column of each n-gram in the pool.
std::map<Texts, std::int64_t> known_grams(const Op& op) {
  Texts pool = op.texts("pool_strings");
  for (const std::int64_t token : op.integers("pool_int64s", Dims()))
    pool.push_back(fmt::to_string(token));
  const Dims starts = op.integers("ngram_counts");
  const Dims columns = op.integers("ngram_indexes");
  std::map<Texts, std::int64_t> grams;
  std::size_t next = 0;
  for (std::int64_t length = 1; length <= std::ssize(starts); ++length) {
    const std::int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
    for (std::int64_t at = starts[length - 1]; at < end; at += length) {
      if (at < 0 || end > std::ssize(pool) || at + length > end || next == columns.size() ||
          columns[next] < 0 || columns[next] >= INT32_MAX) {
        fail<BadGraph>("its pool does not fit its counts and indexes");
      }
      grams.emplace(Texts(pool.begin() + at, pool.begin() + at + length), columns[next++]);
    }
  }
  return grams;
}

Values counted_grams(const Op& op) {
  const std::map<Texts, std::int64_t> grams = known_grams(op);
  const Tensor x = on_host(op, 0);
  const Texts tokens = strings_of(x.dtype() == DType::string ? x : spelled(x));
  const std::int64_t length = x.shape()[-1];
  std::int64_t width = 0;
  for (const auto& [gram, column] : grams) width = std::max(width, column + 1);
  const std::int64_t shortest = op.integer("min_gram_length");
  const std::int64_t longest =
      std::min(op.integer("max_gram_length"), std::ssize(op.integers("ngram_counts")));
  const std::int64_t most_skipped = std::min(op.integer("max_skip_count"), length);

  std::vector<std::int64_t> hits;
  for (std::int64_t first = 0; first < std::ssize(tokens); ++first) {
    const std::int64_t row = first / length;
    for (std::int64_t skipped = 0; skipped <= most_skipped; ++skipped) {
      Texts gram;
      for (std::int64_t at = first; at < (row + 1) * length && std::ssize(gram) < longest;
           at += skipped + 1) {
        gram.push_back(tokens[at]);
        const auto found = grams.find(gram);
        if (found != grams.end() && std::ssize(gram) >= shortest &&
            (gram.size() > 1 || skipped == 0)) {
          hits.push_back(row * width + found->second);
        }
      }
    }
  }
  Shape shape = x.shape();
  shape.set(-1, width);
  const Tensor counts =
      reshape(segment_sum(ones({std::ssize(hits)}), tensor(hits), shape.size()), shape);
  const int mode = op.choice("mode", "TF IDF TFIDF");
  const std::vector<float> weights = op.reals("weights");
  const Tensor factor = mode == 0 || weights.empty() ? tensor(1.F) : tensor(weights);
  return factor * (mode == 1 ? minimum(counts, 1) : counts);
}

template <class T>
Tensor parsed_as(const Tensor& texts) {
  std::vector<T> numbers;
  for (const std::string& text : strings_of(texts)) {
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), last,
                                              numbers.emplace_back());
    // An integer drops its fraction.
    if (error != std::errc() || (end != last && (std::is_floating_point_v<T> || *end != '.'))) {
      fail("{:?} is not a number of that type", text);
    }
  }
  return tensor(numbers, texts.shape());
}

template <class T>
Tensor spelled_as(const Tensor& numbers) {
  Texts texts;
  for (const T number : numbers.to_vector<T>()) {
    texts.push_back(std::isnan(number)    ? "NaN"
                    : !std::isinf(number) ? fmt::to_string(number)
                    : number > 0          ? "INF"
                                          : "-INF");
  }
  return string_tensor(std::move(texts), numbers.shape());
}

constexpr Rule text_table[] = {
    {"StringConcat", concatenated},
    {"StringSplit", cut_at_delimiter, "string int64"},
    {"TfIdfVectorizer", counted_grams, "float32~"},
};

}  // namespace

Tensor spelled(const Tensor& numbers) {
  const DType dtype = numbers.dtype();
  if (is_floating(dtype))
    return dtype == float64 ? spelled_as<double>(numbers) : spelled_as<float>(numbers);
  return dtype == uint64 ? spelled_as<std::uint64_t>(numbers) : spelled_as<std::int64_t>(numbers);
}

Tensor parsed(const Tensor& texts, DType dtype) {
  return cast(!is_integer(dtype) ? parsed_as<double>(texts)
              : dtype == uint64  ? parsed_as<std::uint64_t>(texts)
                                 : parsed_as<std::int64_t>(texts),
              dtype);
}

Tensor equal_texts(const Op& op) {
  std::vector<std::uint8_t> flags;
  const Shape shape =
      visit_pairs(op, [&](const auto& a, const auto& b) { flags.push_back(a == b ? 1 : 0); });
  return cast(tensor(flags, shape), boolean);
}

std::span<const Rule> text_rules() { return text_table; }

}  // namespace reel::detail::onnx
