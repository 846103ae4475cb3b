// Grouping the nodes of a region into loops and choices, and putting those in order.
#include <numeric>
#include <queue>
#include <unordered_set>

#include "base/fail.hpp"
#include "trace/formats/tensorflow/import/dataflow.hpp"
#include "trace/formats/tensorflow/import/rule.hpp"

namespace reel::detail {
namespace {

// A unit, or a piece of one, with those that need it.
struct Task {
  Unit unit;
  std::vector<int> later{};
  int waiting = 0;
};

using Tasks = std::vector<Task>;

void add_edge(Tasks& tasks, int earlier, int later) {
  if (earlier == later) return;
  tasks[earlier].later.push_back(later);
  ++tasks[later].waiting;
}

[[noreturn]] void fail_cycle(const Dataflow& flow, const Tasks& tasks,
                             const std::vector<int>& waiting) {
  const auto stuck = std::ranges::find_if(waiting, [](int count) { return count > 0; });
  fail("a loop depends on its own result, before \"{}\"",
       flow.vertices[tasks[stuck - waiting.begin()].unit.members[0]].node->name());
}

std::vector<int> waiting_counts(const Tasks& tasks) {
  std::vector<int> waiting(tasks.size());
  std::ranges::transform(tasks, waiting.begin(), &Task::waiting);
  return waiting;
}

// A task for each vertex, but one for each whole loop. Those in branches have the region of theirs.
Tasks smallest_tasks(const Dataflow& flow, int region, const std::vector<int>& members) {
  Tasks tasks;
  std::unordered_map<int, int> task_of;
  std::map<int, int> task_of_loop;
  for (const int index : members) {
    const Vertex& vertex = flow.vertices[index];
    int child = vertex.role == Vertex::Role::join ? vertex.inner : -1;
    int loop = -1;
    for (int at = vertex.region; at != region; at = flow.regions[at].parent) {
      child = flow.regions[at].kind == Region::Kind::if_true ? at - 1 : at;
      if (flow.regions[at].kind == Region::Kind::loop) loop = at;
    }
    const int task = loop < 0 ? static_cast<int>(tasks.size())
                              : task_of_loop.try_emplace(loop, tasks.size()).first->second;
    if (task == std::ssize(tasks)) tasks.push_back({{child, {}}});
    tasks[task].unit.members.push_back(index);
    task_of.emplace(index, task);
  }
  for (const int index : members) {
    const int task = task_of[index];
    const auto follow = [&](int source) {
      if (const auto found = task_of.find(source); found != task_of.end()) {
        add_edge(tasks, found->second, task);
      }
    };
    for (const Edge edge : flow.vertices[index].inputs) {
      // The value from the pass before is there already.
      if (flow.vertices[index].role != Vertex::Role::loop_merge ||
          edge == flow.vertices[index].inputs[0]) {
        follow(edge.vertex);
      }
    }
    std::ranges::for_each(flow.vertices[index].controls, follow);
    if (tasks[task].unit.region >= 0) {
      follow(flow.regions[tasks[task].unit.region].predicate.vertex);
    }
  }
  return tasks;
}

std::vector<int> any_order(const Dataflow& flow, const Tasks& tasks) {
  std::vector<int> waiting = waiting_counts(tasks);
  std::vector<int> order;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    if (waiting[task] == 0) order.push_back(task);
  }
  for (std::size_t next = 0; next < order.size(); ++next) {
    for (const int later : tasks[order[next]].later) {
      if (--waiting[later] == 0) order.push_back(later);
    }
  }
  if (order.size() < tasks.size()) fail_cycle(flow, tasks, waiting);
  return order;
}

// The nodes of one condition cannot all be one choice: its gradient's come after the loss, which
// comes after its results. So each is put as late as it can be, by how many times the longest path
// from it leaves a branch. Those that are connected and equally late form a choice.
Tasks with_choices(const Dataflow& flow, Tasks tasks) {
  const auto in_branch = [&](int task) {
    return tasks[task].unit.region >= 0 &&
           flow.regions[tasks[task].unit.region].kind != Region::Kind::loop;
  };
  const auto is_join = [&](int task) {
    const Vertex& vertex = flow.vertices[tasks[task].unit.members[0]];
    return vertex.role == Vertex::Role::join && vertex.inner == tasks[task].unit.region;
  };
  const auto stays = [&](int task, int later) {
    return in_branch(task) && !is_join(task) && tasks[task].unit.region == tasks[later].unit.region;
  };
  const auto leaves = [&](int task, int later) {
    return static_cast<int>(in_branch(task) && !stays(task, later));
  };
  const std::vector<int> order = any_order(flow, tasks);
  std::vector<int> exits(tasks.size());
  for (std::size_t left = order.size(); left > 0; --left) {
    const int task = order[left - 1];
    for (const int later : tasks[task].later) {
      exits[task] = std::max(exits[task], exits[later] + leaves(task, later));
    }
  }
  // A Merge itself goes as early as it can, which spares a choice that would only pass values on.
  std::vector<int> earliest(tasks.size(), INT32_MAX);
  for (const int task : order) {
    if (is_join(task) && earliest[task] != INT32_MAX) exits[task] = earliest[task];
    for (const int later : tasks[task].later) {
      earliest[later] = std::min(earliest[later], exits[task] - leaves(task, later));
    }
  }

  std::vector<int> leader(tasks.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto leader_of = [&](int task) {
    while (leader[task] != task) task = leader[task] = leader[leader[task]];
    return task;
  };
  for (const int task : order) {
    for (const int later : tasks[task].later) {
      if (stays(task, later) && exits[task] == exits[later]) {
        leader[leader_of(later)] = leader_of(task);
      }
    }
  }

  Tasks joined;
  std::vector<int> number(tasks.size(), -1);
  for (int task = 0; task < std::ssize(tasks); ++task) {
    int& whole = number[leader_of(task)];
    if (whole < 0) {
      whole = static_cast<int>(joined.size());
      joined.push_back({{tasks[task].unit.region, {}}});
    }
    std::ranges::copy(tasks[task].unit.members, std::back_inserter(joined[whole].unit.members));
  }
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const int later : tasks[task].later) {
      add_edge(joined, number[leader_of(task)], number[leader_of(later)]);
    }
  }
  return joined;
}

// Takes tasks in the file's order as they become ready, but holds back updates.
class ReadsFirst {
 public:
  ReadsFirst(const Dataflow& flow, Tasks tasks)
      : flow_(flow),
        tasks_(std::move(tasks)),
        waiting_(waiting_counts(tasks_)),
        reads_(tasks_.size()),
        writes_(tasks_.size()),
        budget_(64 * std::ssize(tasks_) + (1 << 20)) {
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      for (const int index : tasks_[task].unit.members) note_uses(task, flow.vertices[index]);
      if (waiting_[task] == 0) make_ready(task);
    }
  }

  std::vector<Unit> run() && {
    std::vector<Unit> units;
    while (!ready_.empty() || release_updates()) {
      const int task = ready_.top();
      ready_.pop();
      for (const int variable : reads_[task]) --unread_[variable];
      for (const int later : tasks_[task].later) {
        if (--waiting_[later] == 0) make_ready(later);
      }
      units.push_back(std::move(tasks_[task].unit));
    }
    if (units.size() < tasks_.size()) fail_cycle(flow_, tasks_, waiting_);
    return units;
  }

 private:
  void note_uses(int task, const Vertex& vertex) {
    for (const Edge edge : vertex.inputs) {
      const Vertex& source = flow_.vertices[edge.vertex];
      if (source.origin < 0 || vertex.is_initializer) continue;
      if (source.is_reference && may_have_effect(vertex.type())) {
        writes_[task].push_back(source.origin);
      } else {
        reads_[task].push_back(source.origin);
        ++unread_[source.origin];
      }
    }
  }

  void make_ready(int task) { writes_[task].empty() ? ready_.push(task) : held_.push_back(task); }

  // Whether all that still reads what the task writes has to come after it anyway.
  bool harms_no_read(int task) {
    std::map<int, int> left;
    for (const int variable : writes_[task]) {
      if (unread_[variable] > 0) left[variable] = unread_[variable];
    }
    std::unordered_set<int> seen{task};
    for (std::vector<int> pending{task}; !pending.empty() && !left.empty() && --budget_ > 0;) {
      const int next = pending.back();
      pending.pop_back();
      for (const int variable : reads_[next]) {
        if (const auto found = left.find(variable); found != left.end() && --found->second == 0) {
          left.erase(found);
        }
      }
      for (const int later : tasks_[next].later) {
        if (seen.insert(later).second) pending.push_back(later);
      }
    }
    return left.empty() || budget_ <= 0;
  }

  bool release_updates() {
    if (held_.empty()) return false;
    std::ranges::sort(held_);
    std::vector<int> still_held;
    for (const int task : held_) {
      held_.size() == 1 || harms_no_read(task) ? ready_.push(task) : still_held.push_back(task);
    }
    if (ready_.empty()) {
      ready_.push(still_held.front());
      still_held.erase(still_held.begin());
    }
    held_ = std::move(still_held);
    return true;
  }

  const Dataflow& flow_;
  Tasks tasks_;
  std::vector<int> waiting_;
  std::vector<std::vector<int>> reads_;  // the variables, for each task
  std::vector<std::vector<int>> writes_;
  std::unordered_map<int, int> unread_;  // by variable, the reads that are still to come
  std::priority_queue<int, std::vector<int>, std::greater<>> ready_;
  std::vector<int> held_;
  std::int64_t budget_;  // of steps in searches, which could otherwise take quadratic time
};

}  // namespace

std::vector<Unit> Dataflow::schedule(int region, const std::vector<int>& members) const {
  Tasks tasks = smallest_tasks(*this, region, members);
  if (!branches_.empty()) tasks = with_choices(*this, std::move(tasks));
  return ReadsFirst(*this, std::move(tasks)).run();
}

}  // namespace reel::detail
