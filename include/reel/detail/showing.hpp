// How the prompt prints the value of an expression: `(expression), Show()`.
#pragma once

#include <iostream>
#include <ranges>
#include <tuple>

#include <reel/reel.hpp>

namespace reel::detail {

template <class T>
void show(const T& value);

inline void show_tensor(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_value()) {
    std::cout << tensor;
    return;
  }
  const std::string text = to_string(tensor);
  std::cout << to_string(tensor.dtype()) << tensor.shape()
            << (text.find('\n') == std::string::npos ? ' ' : '\n') << text;
}

// By way of `eval`, which records no read.
inline void show_variable(const Variable& variable) {
  if (!variable.defined()) {
    std::cout << "Variable(undefined)";
    return;
  }
  std::cout << variable.name() << ' ';
  try {
    show_tensor(eval(variable));
  } catch (const Error&) {
    std::cout << to_string(variable.dtype()) << variable.shape() << " with no value here";
  }
}

template <class Items>
void show_items(const Items& items) {
  constexpr int most = 50;
  using Item = std::ranges::range_value_t<Items>;
  int count = 0;
  std::cout << '{';
  for (const Item& item : items) {
    std::cout << (count == 0 ? "" : std::is_arithmetic_v<Item> ? ", " : ",\n ");
    if (++count > most) {
      std::cout << "...";
      break;
    }
    show(item);
  }
  std::cout << '}';
}

template <class T>
void show(const T& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    show_tensor(value);
  } else if constexpr (std::is_same_v<T, Variable>) {
    show_variable(value);
  } else if constexpr (std::is_same_v<T, Tracer>) {
    std::cout << value.graph();
  } else if constexpr (std::is_same_v<T, Operation>) {
    std::cout << "Operation(" << value.name() << ')';
  } else if constexpr (std::is_same_v<T, bool>) {
    std::cout << (value ? "true" : "false");
  } else if constexpr (std::is_same_v<T, std::int8_t> || std::is_same_v<T, std::uint8_t>) {
    std::cout << +value;
  } else if constexpr (requires { std::cout << value; }) {
    std::cout << value;
  } else if constexpr (std::ranges::input_range<const T>) {
    show_items(value);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    const char* separator = "";
    std::cout << '(';
    std::apply(
        [&](const auto&... parts) {
          ((std::cout << std::exchange(separator, ", "), show(parts)), ...);
        },
        value);
    std::cout << ')';
  } else if constexpr (requires {
                         *value;
                         value.has_value();
                       }) {
    value.has_value() ? show(*value) : show("nothing");
  } else {
    std::cout << "(a value with no operator<<)";
  }
}

// With a void on its left, the built-in comma is used and nothing is printed.
struct Show {
  template <class T>
  friend void operator,(const T& value, Show /*unused*/) {
    if constexpr (!std::is_base_of_v<std::ios_base, T>) {
      show(value);
    }
    std::cout << '\n';
  }
};

}  // namespace reel::detail
