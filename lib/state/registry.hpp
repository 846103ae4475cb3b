#pragma once

#include <any>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include <reel/variable.hpp>

#include "base/fork.hpp"
#include "core/slot.hpp"
#include "state/names.hpp"
#include "state/unnamed.hpp"

namespace reel::detail {

class PendingRestores;

// What a variable scope learns while it is open.
struct OpenScope {
  NameTable children;
  bool reuses = false;
};

// The names, collections and random generator of a store or a graph.
class Registry {
 public:
  enum class Owner : std::uint8_t { thread, store, graph };

  explicit Registry(Owner its_owner) : owner(its_owner) {}

  bool is_graph() const { return owner == Owner::graph; }

  std::string reserve_name(std::string_view name) {
    const std::lock_guard lock(mutex);
    return names.reserve(name);
  }

  // The mutex must be held.
  void require_open() const {
    if (finalized) {
      fail<FailedPrecondition>(
          "the graph is finalized, so nothing can be added to it; build everything before "
          "finalize()");
    }
  }

  const Owner owner;

  // Guards the rest, and a graph's nodes. It is recursive because initializers run under it.
  mutable RecursiveMutex mutex;
  NameTable names;  // of variables, and in a graph of nodes and name scopes too
  struct Shared {
    Variable variable;
    std::source_location made_at;
    std::int64_t number = 0;  // what `shared_made` was once it was made
    // The first call of its layer failed, so whoever asks next may take or replace it.
    bool is_abandoned = false;
  };
  std::map<std::string, Shared, std::less<>> shared_variables;  // those of get_variable
  std::int64_t shared_made = 0;
  std::map<std::string, std::vector<std::any>, std::less<>> collections;
  // In a graph: updates of moving statistics, each with the result whose computation calls for it.
  std::vector<std::pair<Tensor, Operation>> owed_updates;
  const std::shared_ptr<OpenScope> root_scope = std::make_shared<OpenScope>();
  // The scopes of layer objects, which a repeated recording must not give to another layer.
  std::map<std::string, std::weak_ptr<void>> layer_scopes;
  std::size_t layer_scopes_kept = 0;  // by the last sweep for expired ones
  ThrowawayWatch throwaways;
  std::map<std::string, int> optimizers;  // how many of each kind have been constructed
  // In a thread's own store: the variables that it does not list, for a default Saver to find.
  std::vector<std::weak_ptr<Slot>> unlisted;
  std::shared_ptr<PendingRestores> pending_restores;  // null until a saver needs it
  // In a graph: the devices that nodes name, each with the first such node.
  std::map<std::string, std::string, std::less<>> devices;
  // In a graph: goes up with each change that outdates plans.
  std::atomic<std::int64_t> version = 0;
  bool finalized = false;
  std::optional<std::uint64_t> seed;
  std::map<std::string, std::uint64_t> passes;  // over datasets since then, by their kind
  // Those of loops and unsaved iterators over the shards of a shuffle, which are random state.
  std::map<std::string, std::uint64_t> shard_passes;
  Tensor generator;  // a handle, made on first use
};

}  // namespace reel::detail
