#include "trace/formats/tensorflow/export/run_order.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <map>
#include <tuple>

#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"

namespace reel::detail {
namespace {

bool is_computed_from(const GraphState& graph, const Tensor& value, const Slot* slot) {
  constexpr std::size_t most_nodes = 64;
  std::vector<int> found{endpoint_of(value).node};
  for (std::size_t next = 0; next < std::min(found.size(), most_nodes); ++next) {
    const Node& node = graph.node(found[next]);
    if (node.primitive == &read_variable_op && body(node.inputs[0]).slot.get() == slot) return true;
    if (flow_in(node.attributes) != nullptr) continue;
    for (const Tensor& input : node.inputs) found.push_back(endpoint_of(input).node);
  }
  return false;
}

void add_written(const Node& node, std::unordered_set<const Slot*>& written) {
  if (node.primitive->effect != Effect::writes) return;
  const Flow* flow = flow_in(node.attributes);
  if (flow == nullptr) {
    for (const Tensor& input : node.inputs) written.insert(body(input).slot.get());
    return;
  }
  for (const Flow::Block& block : flow->blocks) {
    const GraphState& inner = graph_of(block);
    for (int index = 0; index < inner.size(); ++index) add_written(inner.node(index), written);
  }
}

// Such a node is there to be fetched, though others may use it too.
bool only_gives_a_name(const Node& node) {
  const std::string_view own = std::string_view(node.name).substr(node.name.rfind('/') + 1);
  return (node.primitive == &identity_op || node.outputs.empty()) && !own.starts_with("Identity") &&
         !own.starts_with("group") && !own.starts_with("NoOp");
}

// A set of the nodes that use variables, by their numbers among those.
class UserSet {
 public:
  bool contains(int user) const { return (word(user / 64) >> user % 64 & 1) != 0; }
  void add(int user) {
    words_.resize(std::max<std::size_t>(words_.size(), user / 64 + 1));
    words_[user / 64] |= std::uint64_t{1} << user % 64;
  }
  void add(const UserSet& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (std::size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }
  // Whether it has all of `other` that are numbered below `end`.
  bool includes(const UserSet& other, int end = INT_MAX) const {
    for (int i = 0; i < std::ssize(other.words_) && 64 * i < end; ++i) {
      const std::uint64_t lacking = other.words_[i] & ~word(i);
      if (lacking != 0 && 64 * i + std::countr_zero(lacking) < end) return false;
    }
    return true;
  }

 private:
  std::uint64_t word(int i) const { return i < std::ssize(words_) ? words_[i] : 0; }

  std::vector<std::uint64_t> words_;
};

class RunOrder {
 public:
  RunOrder(const GraphState& graph, const Needs& needs, const std::unordered_set<int>& emptied)
      : graph_(graph) {
    std::vector<int> place_of(graph.size());
    for (const int index : needs.nodes) {
      place_of[index] = static_cast<int>(places_.size());
      places_.push_back({index});
      if (!emptied.contains(index)) describe_last(needs, place_of);
    }
    mark_unneeded(emptied, place_of);
    for (int place = 0; place < std::ssize(places_); ++place) add_own_step(place);
  }

  std::vector<ExportStep> steps() && {
    const std::vector<int> named = named_steps();
    std::vector<int> roots;
    for (std::size_t place = 0; place < places_.size(); ++place) {
      if (places_[place].is_needed) roots.push_back(named[place]);
    }
    const auto redirected = [&](int step) {
      const int place = steps_[step].node;
      return step == places_[place].own_step ? named[place] : step;
    };
    for (ExportStep& step : steps_) {
      std::ranges::transform(step.sources, step.sources.begin(), redirected);
      std::ranges::transform(step.after, step.after.begin(), redirected);
    }
    std::vector<int> order = reached_from(std::move(roots));
    std::ranges::sort(order, {}, [&](int step) { return std::pair(steps_[step].node, step); });
    std::vector<int> positions(steps_.size());
    std::vector<ExportStep> ordered;
    for (const int number : order) {
      positions[number] = static_cast<int>(ordered.size());
      ExportStep& step = ordered.emplace_back(std::move(steps_[number]));
      for (int& earlier : step.sources) earlier = positions[earlier];
      for (int& earlier : step.after) earlier = positions[earlier];
      step.has_name = named[step.node] == number;
      step.node = places_[step.node].node;
    }
    return ordered;
  }

 private:
  struct Use {
    const Slot* variable;
    int place;
    bool writes;
  };

  // A node, at its place in the running order.
  struct Place {
    int node;
    std::vector<int> sources{};
    std::vector<Use> uses{};
    int users_so_far = 0;  // up to and with this one
    bool has_consumers = false;
    bool is_needed = true;
    // Of a run of this node alone:
    std::shared_ptr<const UserSet> users{};  // null for none
    int first_update = INT_MAX;
    int own_step = -1;
  };

  void describe_last(const Needs& needs, const std::vector<int>& place_of) {
    Place& last = places_.back();
    const Node& node = graph_.node(last.node);
    std::unordered_set<const Slot*> written;
    add_written(node, written);
    const auto flow = needs.flows.find(last.node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (flow != needs.flows.end() && !flow->second.inputs[i]) continue;
      last.sources.push_back(place_of[endpoint_of(node.inputs[i]).node]);
      const Slot* slot = body(node.inputs[i]).slot.get();
      if (slot != nullptr && variable_of(node.inputs[i]).defined()) {
        last.uses.push_back({slot, place_of[last.node], written.contains(slot)});
      }
    }
    for (const int earlier : node.after) last.sources.push_back(place_of[earlier]);
    for (const int source : last.sources) places_[source].has_consumers = true;
  }

  void mark_unneeded(const std::unordered_set<int>& emptied, const std::vector<int>& place_of) {
    for (const int index : emptied) {
      places_[place_of[endpoint_of(graph_.node(index).inputs[1]).node]].has_consumers = true;
    }
    for (Place& place : places_) {
      const Tensors& outputs = graph_.node(place.node).outputs;
      place.is_needed = !place.has_consumers || emptied.contains(place.node) ||
                        (!outputs.empty() && body(outputs[0]).slot);
    }
    for (std::size_t i = places_.size(); i-- > 0;) {
      for (const int source : places_[i].sources) places_[source].is_needed |= places_[i].is_needed;
    }
  }

  bool is_in(const UserSet& users, int place) const {
    return users.contains(places_[place].users_so_far - 1);
  }

  // Most nodes share the set of one of their sources.
  void find_users(int place) {
    Place& at = places_[place];
    at.users_so_far =
        (place == 0 ? 0 : places_[place - 1].users_so_far) + (at.uses.empty() ? 0 : 1);
    for (const int source : at.sources) {
      const std::shared_ptr<const UserSet>& other = places_[source].users;
      at.first_update = std::min(at.first_update, places_[source].first_update);
      if (!other || other == at.users || (at.users && at.users->includes(*other))) continue;
      if (!at.users || other->includes(*at.users)) {
        at.users = other;
        continue;
      }
      UserSet both = *at.users;
      both.add(*other);
      at.users = std::make_shared<UserSet>(std::move(both));
    }
    if (at.uses.empty()) return;
    UserSet with_own = at.users ? *at.users : UserSet();
    with_own.add(at.users_so_far - 1);
    at.users = std::make_shared<UserSet>(std::move(with_own));
    for (const Use& use : at.uses) {
      uses_[use.variable].push_back(use);
      if (use.writes) at.first_update = std::min(at.first_update, place);
    }
  }

  // The places that `place` must wait for in a run of `whole`, and does not need by itself.
  ExportStep waits_of(int place, const Place& whole) const {
    const Place& at = places_[place];
    ExportStep step{place, at.sources, {}, variables_awaited_by(graph_, graph_.node(at.node))};
    for (const Use& use : at.uses) {
      const std::vector<Use>& all = uses_.at(use.variable);
      std::vector<int> earlier;
      auto other = std::ranges::lower_bound(all, place, {}, &Use::place);
      for (bool found_update = false; other != all.begin() && !found_update;) {
        --other;
        if (!is_in(*whole.users, other->place)) continue;
        if (use.writes || other->writes) earlier.push_back(other->place);
        found_update = other->writes;
        // Reads in between race with that update, unless they are in this run too.
        if (found_update) std::erase(step.awaited, use.variable);
      }
      const bool awaits_reads = std::ranges::count(step.awaited, use.variable) != 0;
      std::ranges::copy_if(earlier, std::back_inserter(step.after), [&](int source) {
        return !is_in(*at.users, source) &&
               !(awaits_reads && is_plain_read(graph_.node(places_[source].node)));
      });
    }
    return step;
  }

  // Whether `place` does the same in a run of `whole` as alone.
  bool is_unchanged(int place, const Place& whole) const {
    const Place& at = places_[place];
    return !at.users || at.users == whole.users || whole.first_update > place ||
           at.users->includes(*whole.users, at.users_so_far);
  }

  // The step for `start` in a run of `whole`.
  int step_within(int start, const Place& whole) {
    if (is_unchanged(start, whole)) return places_[start].own_step;
    std::unordered_map<int, int>& known = known_[whole.users.get()];
    for (std::vector<int> pending{start}; !pending.empty();) {
      const int place = pending.back();
      const std::size_t before = pending.size();
      if (!known.contains(place)) {
        ExportStep step = waits_of(place, whole);
        const auto to_step = [&](int& source) {
          if (is_unchanged(source, whole)) {
            source = places_[source].own_step;
          } else if (const auto found = known.find(source); found != known.end()) {
            source = found->second;
          } else {
            pending.push_back(source);
          }
        };
        std::ranges::for_each(step.sources, to_step);
        std::ranges::for_each(step.after, to_step);
        if (pending.size() > before) continue;
        known[place] = number_of(std::move(step));
      }
      pending.pop_back();
    }
    return known.at(start);
  }

  int number_of(ExportStep step) {
    const int own = places_[step.node].own_step;
    if (step.after.empty() && step.sources == steps_[own].sources) return own;
    const auto [entry, is_new] =
        copies_.try_emplace({step.node, step.sources, step.after}, steps_.size());
    if (is_new) steps_.push_back(std::move(step));
    return entry->second;
  }

  void add_own_step(int place) {
    find_users(place);
    ExportStep step = waits_of(place, places_[place]);
    for (int& source : step.sources) source = step_within(source, places_[place]);
    places_[place].own_step = static_cast<int>(steps_.size());
    steps_.push_back(std::move(step));
  }

  // In the order they were made.
  std::vector<int> reached_from(std::vector<int> pending) const {
    std::vector<bool> seen(steps_.size());
    std::vector<int> found;
    while (!pending.empty()) {
      const int step = pending.back();
      pending.pop_back();
      if (seen[step]) continue;
      seen[found.emplace_back(step)] = true;
      pending.insert(pending.end(), steps_[step].sources.begin(), steps_[step].sources.end());
      pending.insert(pending.end(), steps_[step].after.begin(), steps_[step].after.end());
    }
    std::ranges::sort(found);
    return found;
  }

  // For each place. An update that is only used with something to wait for passes its name to that
  // copy, so that no run can apply both.
  std::vector<int> named_steps() const {
    std::vector<int> named;
    std::vector<int> fetched;
    for (const Place& place : places_) {
      named.push_back(place.own_step);
      const Node& node = graph_.node(place.node);
      const Variable first = place.uses.empty() ? Variable() : variable_of(node.inputs[0]);
      if (!place.has_consumers || only_gives_a_name(node) ||
          (first.defined() && first.initializer() == graph_.operation(place.node))) {
        fetched.push_back(place.own_step);
      }
    }
    std::vector<bool> is_settled(places_.size());
    for (const int step : reached_from(std::move(fetched))) {
      const int place = steps_[step].node;
      if (!is_settled[place] && std::ranges::any_of(places_[place].uses, &Use::writes)) {
        named[place] = step;
      }
      is_settled[place] = true;
    }
    return named;
  }

  const GraphState& graph_;
  std::vector<Place> places_;
  std::unordered_map<const Slot*, std::vector<Use>> uses_;
  std::vector<ExportStep> steps_;  // until the end, with places in place of nodes
  std::map<std::tuple<int, std::vector<int>, std::vector<int>>, int> copies_;
  std::unordered_map<const UserSet*, std::unordered_map<int, int>> known_;  // steps, by places
};

}  // namespace

bool is_plain_read(const Node& node) {
  return node.primitive == &read_variable_op && node.after.empty();
}

std::vector<const Slot*> variables_awaited_by(const GraphState& graph, const Node& node) {
  std::vector<const Slot*> variables;
  if (node.primitive->effect != Effect::writes || flow_in(node.attributes) != nullptr) return {};
  for (const Tensor& input : node.inputs) {
    const Slot* slot = body(input).slot.get();
    if (slot != nullptr &&
        (node.primitive != &assign_op || is_computed_from(graph, node.inputs[1], slot))) {
      variables.push_back(slot);
    }
  }
  return variables;
}

std::vector<ExportStep> ordered_steps(const GraphState& graph, const Needs& needs,
                                      const std::unordered_set<int>& emptied) {
  return RunOrder(graph, needs, emptied).steps();
}

}  // namespace reel::detail
