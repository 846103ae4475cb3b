#include <reel/trackable.hpp>

#include <algorithm>

#include "state/tracked_object.hpp"
#include "state/variable.hpp"

namespace reel {
namespace {

using namespace detail;

void add_child(const std::shared_ptr<TrackedObject>& parent, TrackedObject::Child child) {
  if (!parent || (!child.variable.defined() && !child.object)) {
    fail("track: the object was moved from");
  }
  if (child.name.empty()) fail("track: the name is empty");
  if (std::ranges::count(parent->children, child.name, &TrackedObject::Child::name) != 0) {
    fail("track: the object already has something called \"{}\"", child.name);
  }
  if (parent->on_child) parent->on_child(child);
  parent->children.push_back(std::move(child));
}

}  // namespace

Trackable::Trackable() : state_(std::make_shared<TrackedObject>()) {}

Trackable::Trackable(const Trackable& other) : Trackable() {
  if (!other.state_) return;
  state_->children = other.state_->children;
  state_->slots = other.state_->slots;
}

Trackable& Trackable::operator=(const Trackable& other) {
  if (this != &other) state_ = Trackable(other).state_;
  return *this;
}

Variable Trackable::track(std::string_view name, const Variable& variable) {
  handle_of(variable.parts()[0]);
  add_child(state_, {std::string(name), variable, nullptr});
  return variable;
}

void Trackable::track(std::string_view name, const Trackable& child) {
  add_child(state_, {std::string(name), {}, child.state_});
}

void Trackable::track_slot(const Variable& variable, std::string_view name, const Variable& slot) {
  const TrackedObject::OptimizerSlot added{variable, std::string(name), slot};
  if (state_->on_slot) state_->on_slot(added);
  state_->slots.push_back(added);
}

}  // namespace reel
