#pragma once

namespace reel::detail {

// The process's one T. It is made on first use and never destroyed, so that users' global tensors
// and sessions work before and after main.
template <class T>
T& immortal() {
  static T* const instance = new T();
  return *instance;
}

}  // namespace reel::detail
