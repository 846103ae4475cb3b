#pragma once

#include <type_traits>
#include <typeinfo>
#include <utility>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
void push_options(const std::type_info& type, const void* options);
void pop_options(const void* options);
const void* innermost_options(const std::type_info& type);
}  // namespace detail

/// While it lives, `options` are the defaults of their type on this thread. So nested scopes add
/// up, and a field that is given always wins. It serves the options whose fields start from
/// `scoped_or`, as those of layers do.
///
///     OptionScope<nn::ConvOptions> same({.padding = Padding::same, .activation = relu});
template <class Options>
class [[nodiscard]] OptionScope {
 public:
  /// Keep a copy of the options to enter the same scope again.
  explicit OptionScope(Options options) : options_(std::move(options)) {
    detail::push_options(typeid(Options), &options_);
  }
  OptionScope(const OptionScope&) = delete;
  OptionScope& operator=(const OptionScope&) = delete;
  ~OptionScope() { detail::pop_options(&options_); }

 private:
  Options options_;
};

/// A field's default: its value in the innermost OptionScope, or else `usual`.
template <class Options, class Field>
Field scoped_or(Field Options::* field, const std::type_identity_t<Field>& usual) {
  const void* scoped = detail::innermost_options(typeid(Options));
  return scoped == nullptr ? usual : static_cast<const Options*>(scoped)->*field;
}

}  // namespace reel
#pragma GCC visibility pop
