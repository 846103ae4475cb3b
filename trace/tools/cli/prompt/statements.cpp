#include "statements.hpp"

#include <algorithm>
#include <cctype>
#include <regex>

namespace prompt {
namespace {

constexpr std::size_t none = std::string_view::npos;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// Empty if it starts with anything else but blanks.
std::string_view first_word(std::string_view text) {
  text = trimmed(text);
  return {text.begin(), std::ranges::find_if_not(text, is_word_letter)};
}

std::size_t length_through(std::string_view text, std::string_view end, std::size_t from) {
  const std::size_t found = text.find(end, from);
  return found == none ? none : found + end.size();
}

// Of the comment, literal, word, directive or other character at the start; `none` if it is open.
std::size_t token_length(std::string_view text) {
  if (text.starts_with("/*")) {
    return length_through(text, "*/", 2);
  }
  if (text.starts_with("R\"")) {
    const std::size_t open = text.find('(');
    return open == none
               ? none
               : length_through(text, ')' + std::string(text.substr(2, open - 2)) + '"', open);
  }
  std::size_t length = 1;
  if (is_word_letter(text[0])) {
    const bool is_number = std::isdigit(static_cast<unsigned char>(text[0])) != 0;
    while (length < text.size() &&
           (is_word_letter(text[length]) || (is_number && text[length] == '\''))) {
      ++length;
    }
  } else if (const bool is_quote = text[0] == '"' || text[0] == '\'';
             is_quote || text[0] == '#' || text.starts_with("//")) {
    // One that is not closed ends with its line, for the compiler to refuse.
    const char end = is_quote ? text[0] : '\n';
    while (length < text.size() && text[length] != '\n' && text[length] != end) {
      length += text[length] == '\\' ? 2 : 1;
    }
    length += is_quote ? 1 : 0;
  }
  return std::min(length, text.size());
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) != 0;
}

// Whether it ends with the parenthesis that it opened first.
bool ends_with_first_parentheses(std::string_view text) {
  int depth = 0;
  const auto* closing = std::ranges::find_if(text, [&](char letter) {
    depth += letter == '(' ? 1 : 0;
    return letter == ')' && --depth == 0;
  });
  return closing != text.end() &&
         is_one_of(trimmed({closing + 1, text.end()}), {"", "const", "noexcept"});
}

// "Tensor f(int x)", but not "f(x)" or "a * f(x)".
bool is_function_heading(std::string_view text) {
  static const std::regex type_and_name(R"([\w:<>,\s]*[\w>][&*]*\s+[A-Za-z_]\w*\s*)");
  const std::string_view front = text.substr(0, text.find('('));
  return front.size() < 500 && std::regex_match(front.begin(), front.end(), type_and_name) &&
         front.find(" <") == none && front.find(" >") == none && ends_with_first_parentheses(text);
}

// Whether it ends in an operator, or lacks a part that must follow.
bool wants_more(std::string_view text) {
  if (text.empty() || text.ends_with("++") || text.ends_with("--")) {
    return false;
  }
  if (text.back() == '.') {
    return text.size() == 1 || std::isdigit(static_cast<unsigned char>(text[text.size() - 2])) == 0;
  }
  const std::string_view word = first_word(text);
  if (is_one_of(word, {"for", "while", "if", "switch"}) &&
      (ends_with_first_parentheses(text) || text.ends_with("else"))) {
    return true;
  }
  const bool has_body = text.find('{') != none;
  return std::string_view("=,+-*/&|<?:\\").find(text.back()) != none ||
         (is_one_of(word, {"template", "struct", "class", "enum", "namespace"}) && !has_body) ||
         (word == "try" && text.find("catch") == none) || (word == "do" && text.back() != ')') ||
         (word != "throw" && is_function_heading(text));
}

// Whether the statement `current`, whose brackets are closed, ends with its last token.
bool ends_here(std::string_view current, std::string_view token, std::string_view rest) {
  const std::string_view own = first_word(current);
  const std::string_view next = first_word(rest);
  if (is_one_of(next, {"else", "catch"}) || (own == "do" && next == "while")) {
    return false;
  }
  if (token == "}") {
    return !next.empty() && !is_one_of(next, {"and", "or"}) &&
           !is_one_of(own, {"struct", "class", "enum", "union", "typedef", "template", "do"});
  }
  return token == ";" || (token[0] == '#' && !trimmed(token).ends_with('\\'));
}

}  // namespace

bool looks_like_definition(std::string_view statement) {
  const std::string_view word = first_word(statement);
  return is_one_of(word, {"template", "namespace", "inline", "extern"}) ||
         (statement.ends_with('}') &&
          !is_one_of(word, {"", "for", "while", "do", "if", "switch", "try"}));
}

bool continues(std::string_view code, std::string_view line) {
  line = trimmed(line);
  const bool is_member =
      line.size() > 1 && line[0] == '.' && std::isalpha(static_cast<unsigned char>(line[1])) != 0;
  return is_one_of(first_word(line), {"else", "catch"}) ||
         (is_member && !trimmed(code).ends_with(';'));
}

Statements statements_in(std::string_view code) {
  Statements found;
  std::string current;
  const auto end_statement = [&] {
    if (!trimmed(current).empty() && trimmed(current) != ";") {
      found.texts.emplace_back(trimmed(current));
    }
    current.clear();
  };
  const bool ends_in_blank_line = code.ends_with("\n\n");
  int depth = 0;
  while (!code.empty()) {
    const std::size_t length = token_length(code);
    if (length == none) {
      return {{}, false};
    }
    const std::string_view token = code.substr(0, length);
    code.remove_prefix(length);
    current += token.starts_with("//") || token.starts_with("/*") ? " " : token;
    depth += token == "(" || token == "[" || token == "{"   ? 1
             : token == ")" || token == "]" || token == "}" ? -1
                                                            : 0;
    if (depth == 0 && ends_here(current, token, code)) {
      end_statement();
    }
  }
  found.is_complete =
      depth < 0 || (depth == 0 && (ends_in_blank_line || !wants_more(trimmed(current))));
  end_statement();
  return found;
}

}  // namespace prompt
