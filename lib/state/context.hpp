// A thread's defaults. Each open Scope holds a changed copy of the context that was current.
#pragma once

#include <memory>
#include <string>

#include <reel/scope.hpp>

#include "core/recorder.hpp"
#include "state/registry.hpp"

namespace reel::detail {

struct Context {
  std::shared_ptr<Registry> registry;
  Recorder* recorder = nullptr;
  std::shared_ptr<Recorder> graph{};  // keeps the recorder alive

  std::string name_scope{};      // empty, or ends in a slash
  std::string variable_scope{};  // likewise
  VariableScopeOptions defaults{};
  std::shared_ptr<NameTable> opened =
      std::make_shared<NameTable>();  // the variable scopes inside it

  Tensor generator{};          // if defined, draws use this and not the registry's
  bool repeats_trace = false;  // a traced function is running for a second time

  // Set while a Scope holds it.
  Context* outer = nullptr;
  Recorder* outer_recorder = nullptr;
};

const Context& current_context();

// A copy of the current context, to change and open.
Context derived_context();

Scope open_scope(Context context);

// `name` under the current name scope. Throws if it is not valid.
std::string scoped_name(std::string_view name);

}  // namespace reel::detail
