// einsum, as diagonals, sums and matrix products.
#include <reel/linalg.hpp>

#include <algorithm>
#include <map>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

// A letter's code, or for an axis of the ellipsis its negative position from the ellipsis's end.
using Labels = std::vector<int>;

struct Term {
  Tensor value;
  Labels labels;
};

bool has_label(const Labels& labels, int label) { return std::ranges::count(labels, label) != 0; }

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// Those of `labels` that are, or are not, among `others`.
Labels filtered(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](int label) { return has_label(others, label) != among; });
  return labels;
}

std::vector<int> axes_of(const Term& term, const Labels& labels) {
  std::vector<int> axes;
  for (const int label : filtered(labels, term.labels, true)) {
    axes.push_back(static_cast<int>(std::ranges::find(term.labels, label) - term.labels.begin()));
  }
  return axes;
}

// An ellipsis stands for `unnamed` axes.
Labels parse_labels(std::string_view text, int unnamed) {
  const std::size_t dots = text.find("...");
  Labels labels;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      for (int label = -unnamed; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
      labels.push_back(text[i]);
    } else {
      fail(R"("{}" may hold only letters and one "...")", text);
    }
  }
  return labels;
}

std::vector<Term> parse_terms(std::string_view text, const std::vector<Tensor>& operands) {
  const std::int64_t count = std::ranges::count(text, ',') + 1;
  if (count != std::ssize(operands)) {
    fail("the equation has {} operands, but {} were given", count, operands.size());
  }
  std::vector<Term> terms;
  for (const Tensor& operand : operands) {
    require_same_type(operands[0], operand);
    require(operand, Accepts::numbers);
    const std::string_view own = text.substr(0, text.find(','));
    text.remove_prefix(std::min(own.size() + 1, text.size()));
    const Labels labels =
        parse_labels(own, known_rank(operand) - static_cast<int>(parse_labels(own, 0).size()));
    if (std::ssize(labels) != operand.rank()) {
      fail("\"{}\" does not name the axes of {}", own, describe(operand));
    }
    terms.push_back({cast(operand, computed_as(operand.dtype())), labels});
  }
  return terms;
}

// With no text, the result has the ellipsis and then the letters that occur once, in order.
Labels parse_result(std::optional<std::string_view> text, const std::vector<Term>& terms) {
  Labels given;
  for (const Term& term : terms) given = given + term.labels;
  std::ranges::sort(given);
  const int unnamed = given.empty() ? 0 : std::max(-given[0], 0);
  Labels result = parse_labels(text.value_or("..."), unnamed);
  for (const int label : given) {
    if (!text && label > 0 && std::ranges::count(given, label) == 1) result.push_back(label);
    if (label < 0 && !has_label(result, label)) fail("the result needs a \"...\" too");
  }
  for (const int label : result) {
    if (!has_label(given, label)) fail("'{}' is in no operand", static_cast<char>(label));
    if (std::ranges::count(result, label) > 1) {
      fail("'{}' is in the result twice", static_cast<char>(label));
    }
  }
  return result;
}

void check_extents(std::vector<Term>& terms) {
  std::map<int, Tensor> extents;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    auto& [value, labels] = terms[i];
    std::vector<Tensor> wanted;
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Tensor own = extent_of(value, axis);
      wanted.push_back(labels[axis] < 0 ? own
                                        : extents.try_emplace(labels[axis], own).first->second);
    }
    if (!wanted.empty()) value = with_shape(value, stack(wanted), fmt::format("operand {}", i));
  }
}

Term without_repeats(Term term) {
  for (int axis = 0; axis < std::ssize(term.labels);) {
    const int label = term.labels[axis];
    const auto twin =
        std::find(term.labels.begin() + axis + 1, term.labels.end(), label) - term.labels.begin();
    if (twin == std::ssize(term.labels)) {
      ++axis;
      continue;
    }
    std::vector<int> order;
    Labels labels;
    for (int other = 0; other < std::ssize(term.labels); ++other) {
      if (other == axis || other == twin) continue;
      order.push_back(other);
      labels.push_back(term.labels[other]);
    }
    term = {diagonal(transpose(term.value, order + Labels{axis, static_cast<int>(twin)})),
            labels + Labels{label}};
  }
  return term;
}

Term summed_to(const Term& term, const Labels& kept) {
  const std::vector<int> axes = axes_of(term, filtered(term.labels, kept, false));
  return axes.empty() ? term : Term{sum(term.value, axes), filtered(term.labels, kept, true)};
}

// The term with its axes in the order of `labels`, and an extent of 1 for those that it lacks.
Tensor arranged(const Term& term, const Labels& labels) {
  const std::vector<int> order = axes_of(term, labels);
  const Tensor ordered = std::ranges::is_sorted(order) ? term.value : transpose(term.value, order);
  const std::vector<int> added = axes_of({{}, labels}, filtered(labels, term.labels, false));
  return added.empty() ? ordered : expand_dims(ordered, added);
}

Term contracted(const Term& a, const Term& b, const Labels& kept) {
  const Labels shared = filtered(a.labels, b.labels, true);
  const Labels batch = filtered(shared, kept, true);
  const Labels inner = filtered(shared, kept, false);
  const Labels rows = filtered(a.labels, shared, false);
  const Labels columns = filtered(b.labels, shared, false);
  if (inner.empty() || (rows.empty() && columns.empty())) {
    const Labels every = a.labels + columns;
    return summed_to({arranged(a, every) * arranged(b, every), every}, kept);
  }
  const auto count = [](const Labels& labels) { return static_cast<int>(labels.size()); };
  const int first = count(batch);
  const Tensor left = arranged(a, batch + rows + inner);
  const Tensor right = arranged(b, batch + inner + columns);
  const Tensor product =
      matmul(merge_axes(merge_axes(left, first, count(rows)), first + 1, count(inner)),
             merge_axes(merge_axes(right, first, count(inner)), first + 1, count(columns)));
  const Tensor shape =
      joined({extents_of(product, 0, first), extents_of(left, first, first + count(rows)),
              extents_of(right, first + count(inner))});
  return {reshape(product, shape), batch + rows + columns};
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  return composed("einsum", [&] {
    std::string compact(equation);
    std::erase(compact, ' ');
    const std::string_view text = compact;
    const std::size_t arrow = text.find("->");
    std::vector<Term> terms = parse_terms(text.substr(0, arrow), operands);
    const Labels wanted = parse_result(
        arrow == std::string_view::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
        terms);
    check_extents(terms);

    Term result;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      Labels kept = wanted;
      for (std::size_t later = i + 1; later < terms.size(); ++later) {
        kept = kept + terms[later].labels;
      }
      const Term next = summed_to(without_repeats(terms[i]), kept + result.labels);
      result = i == 0 ? next : contracted(result, next, kept);
    }
    return cast(arranged(result, wanted), operands[0].dtype());
  });
}

}  // namespace reel
