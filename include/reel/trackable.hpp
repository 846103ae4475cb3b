#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
struct TrackedObject;
}

/// Something that holds variables and other such objects under names, by whose paths an ObjectSaver
/// saves them. Derive from it, or use it as it is. A parent keeps what it tracks alive, and follows
/// a child that is moved. A copy is a new object with the same children.
class Trackable {
 public:
  Trackable();
  Trackable(const Trackable& other);
  Trackable& operator=(const Trackable& other);
  /// What was moved from can only be assigned to.
  Trackable(Trackable&& other) noexcept = default;
  Trackable& operator=(Trackable&& other) noexcept = default;
  ~Trackable() = default;

  /// Adds a variable under a name that must be new here, and returns it. If a restore is waiting
  /// for this name, it gets its saved value.
  Variable track(std::string_view name, const Variable& variable);

  /// The same for an object.
  void track(std::string_view name, const Trackable& child);

  /// The same for a list of either, whose items are called "0", "1", ...
  template <class Item>
  void track(std::string_view name, const std::vector<Item>& items) {
    Trackable list;
    for (std::size_t i = 0; i < items.size(); ++i) list.track(std::to_string(i), items[i]);
    track(name, list);
  }

 protected:
  /// Adds state that an optimizer keeps for `variable`. It is saved where that variable is.
  void track_slot(const Variable& variable, std::string_view name, const Variable& slot);

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::TrackedObject> state_;
};

}  // namespace reel
#pragma GCC visibility pop
