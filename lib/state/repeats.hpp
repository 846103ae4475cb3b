// Code that runs many times and must make its variables only once: templates, traced functions, and
// the bodies of eager loops.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fork.hpp"
#include "state/context.hpp"

namespace reel::detail {

class FirstRuns {
 public:
  // With a `scope`, it is a template that opens one of that name.
  explicit FirstRuns(std::string scope = {}) : scope_(std::move(scope)) {}

  // The store or graph of the code's variables. All eager callers share one.
  std::shared_ptr<Registry> home();

  // Makes the code find the variables of its first run there. If an exception ends that scope, the
  // next run may still make what the first did not come to.
  Scope scope_of_run();

 private:
  struct First {
    std::weak_ptr<Registry> registry;
    std::string variable_scope;
    VariableScopeOptions defaults;
    OpenScope opened;
    std::size_t branch;
    std::shared_ptr<std::atomic<bool>> failed;
  };

  std::string scope_;
  Mutex mutex_;
  std::shared_ptr<Registry> store_;
  std::vector<First> firsts_;
};

}  // namespace reel::detail
