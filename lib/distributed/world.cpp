#include "distributed/world.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <set>

#include <reel/creation.hpp>
#include <reel/distributed.hpp>

#include "base/kept_error.hpp"
#include "base/launcher.hpp"
#include "core/accelerator.hpp"
#include "core/apply.hpp"
#include "core/interruption.hpp"
#include "core/placement.hpp"

namespace reel {
namespace detail {
namespace {

using namespace std::chrono_literals;

constinit std::atomic<std::chrono::milliseconds> patience{10min};
constinit std::atomic<pid_t> joined_process = 0;

std::exception_ptr overdue(std::string_view where) {
  return std::make_exception_ptr(DeadlineExceeded(
      fmt::format("waited {} ms for the other ranks {}; one has died or stalled, or needs a longer "
                  "distributed::set_timeout",
                  patience.load().count(), where)));
}

// For a handler. The plugin's errors become reel's.
std::exception_ptr caught() try { throw; } catch (const Error&) {
  return std::current_exception();
} catch (const std::exception& error) {
  return std::make_exception_ptr(FailedPrecondition(error.what()));
}

}  // namespace

bool World::has_others() { return joined_process == getpid(); }

World* World::joined() {
  static World* const world = [] {
    const Launch::Kind kind = this_launch().kind;
    World* made = kind == Launch::Kind::mpi || kind == Launch::Kind::foreign ? new World : nullptr;
    if (made != nullptr) {
      made->join();
    }
    return made;
  }();
  if (world != nullptr && !world->has_joined_) {
    const Lock lock(world->mutex_);
    world->require_sound();
  }
  return world;
}

void World::join() {
  Lock lock(mutex_);
  process_ = getpid();
  server_ = std::thread(&World::serve, this);
  if (!changed_.wait_for(lock, patience.load(), [&] { return queue_ || failure_; })) {
    failure_ = overdue("to start");
  }
  has_joined_ = !failure_;
  joined_process = has_joined_ ? process_ : 0;
  on_exit(leave_at_exit, this);
}

void World::serve() {
  Lock lock(mutex_, std::defer_lock);
  try {
    Transport& opened = open_transport(this_launch());
    note_local_rank(opened.local_rank);
    lock.lock();
    transport_ = &opened;
    queue_ = std::make_unique<ExchangeQueue>(opened);
    changed_.notify_all();
    while (ending_ == Ending::no && !failure_) {
      if (team_) {
        team_->watch(patience);
      }
      if (!queue_->empty() && opened.allows_background) {
        queue_->advance();
        changed_.wait_for(lock, queue_->is_moving_data() ? 50us : 200us);
      } else if (team_) {
        changed_.wait_for(lock, 100ms);
      } else {
        changed_.wait(lock);
      }
    }
    if (ending_ == Ending::together) {
      opened.close();
    }
  } catch (const std::exception& error) {
    if (!lock.owns_lock()) {
      lock.lock();
    }
    give_up(caught());
    // The program may not run another collective, or read from the GPU, for a long time.
    if (team_) {
      lock.unlock();
      try_to_warn(error.what());
    }
  }
}

void World::leave_at_exit(int status, void* world) { static_cast<World*>(world)->leave(status); }

// A launcher ends the whole job when a rank exits without closing MPI. A rank that is simply done
// answers each collective of the others with that news, until they are done too.
void World::leave(int status) {
  if (getpid() != process_) {
    return;
  }
  Lock lock(mutex_);
  if (ending_ != Ending::no) {
    return;
  }
  Ending ending = Ending::alone;
  try {
    if (status == 0 && !failure_ && transport_->is_open()) {
      drain(lock);
      queue_->take_disagreement();
      do {
        queue_->add(ExchangeQueue::leaving, std::nullopt);
        drain(lock);
      } while (!queue_->take_disagreement().empty());
      ending = Ending::together;
    }
  } catch (const std::exception& error) {
    try_to_warn(error.what());
  }
  if (ending == Ending::alone) {
    give_up(failure_);
  }
  ending_ = ending;
  changed_.notify_all();
  lock.unlock();
  if (ending == Ending::together) {
    server_.join();
  }
}

void World::require_sound() const {
  if (failure_) {
    throw_kept(failure_);
  }
  if (ending_ != Ending::no || getpid() != process_) {
    fail<FailedPrecondition>("a collective cannot run in a forked child, or after main has ended");
  }
}

// An exchange that never ends would hold the GPU, and with it this process.
void World::give_up(std::exception_ptr failure) {
  failure_ = std::move(failure);
  changed_.notify_all();
  try {
    if (team_) {
      team_->abandon();
    }
  } catch (const Error& error) {
    warn(error.what());
  }
}

// It keeps the lock, so the server rests meanwhile. A wait that ends early, even by a session's
// timeout, leaves the others a step ahead.
void World::drain(Lock& /*held*/) try {
  for (auto since = Interruption::Clock::now(); !queue_->empty();) {
    if (queue_->advance() > 0) {
      since = Interruption::Clock::now();
      continue;
    }
    const auto waited = Interruption::Clock::now() - since;
    if (waited > patience.load()) {
      std::rethrow_exception(overdue(fmt::format("at {}", queue_->description())));
    }
    Interruption::check();
    if (queue_->is_moving_data() || waited < 20ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(200us);
    }
  }
} catch (const std::exception&) {
  give_up(caught());
  throw_kept(failure_);
}

void World::settle(Lock& lock) {
  require_sound();
  drain(lock);
  if (const std::string disagreement = queue_->take_disagreement(); !disagreement.empty()) {
    throw InvalidArgument(disagreement);
  }
}

void World::meet(std::string_view description) {
  Lock lock(mutex_);
  require_sound();
  queue_->add(description, std::nullopt);
  settle(lock);
}

void World::await() {
  std::vector<Tensor> landed;  // freed without the lock, since that may wait for the GPU
  Lock lock(mutex_);
  settle(lock);
  if (team_) {
    on_team(lock, [&] { team_->await(); });
  }
  landed.swap(in_flight_);
}

// Without the lock, since a call may wait for the GPU, which the server must be free to watch.
void World::on_team(Lock& lock, FunctionRef<void()> call) {
  lock.unlock();
  std::exception_ptr failure;
  try {
    call();
  } catch (const std::exception&) {
    failure = caught();
  }
  lock.lock();
  if (failure && !failure_) {
    give_up(failure);
  }
  require_sound();
}

void World::exchange_now(Lock& lock, Routing routing, const Tensor& from, const Tensor& to) {
  in_flight_.insert(in_flight_.end(), {from, to});
  queue_->add("its first use of NCCL",
              Exchange{routing, to.dtype(), from.size(), body(from).data, body(to).data});
  settle(lock);
}

// NCCL may hang if two ranks have one card. Their indices say nothing, as each sees its own cards.
bool World::has_shared_card(Lock& lock, Device device) {
  const std::string uuid = accelerator_for(device).uuid_of(device);
  const Tensor own = allocate({uint8, {std::ssize(uuid)}});
  uuid.copy(body(own).as<char>(), uuid.size());
  const Tensor all = allocate({uint8, {transport_->size * std::ssize(uuid)}});
  exchange_now(lock, Routing::all_gather, own, all);
  std::set<std::string_view> cards;
  for (int rank = 0; rank < transport_->size; ++rank) {
    cards.emplace(body(all).as<char>() + rank * uuid.size(), uuid.size());
  }
  return std::ssize(cards) < transport_->size;
}

// If any rank cannot join, all go through the host.
void World::form_team(Lock& lock, Device device) {
  std::string why_not = "it failed on another rank";
  const auto succeeds = [&](FunctionRef<void()> attempt) {
    bool failed = false;
    on_team(lock, [&] {
      try {
        attempt();
      } catch (const Error& error) {
        why_not = error.what();
        failed = true;
      }
    });
    const Tensor failures = allocate({int32, {}});
    exchange_now(lock, Routing::all_reduce, tensor(failed ? 1 : 0, int32), failures);
    return failures.item<int>() == 0;
  };

  team_device_ = device;
  Accelerator& gpus = accelerator_for(device);
  TeamPlace place{{}, transport_->rank, transport_->size, device, patience};
  std::unique_ptr<GpuTeam> team;
  if (has_shared_card(lock, device)) {
    why_not = "two ranks have the same card";
  } else if (succeeds([&] { place.name = gpus.name_a_team(place.rank == 0); })) {
    const Tensor name = allocate({uint8, {std::ssize(place.name)}});
    place.name.copy(body(name).as<char>(), place.name.size());
    exchange_now(lock, Routing::broadcast, name, name);
    place.name.assign(body(name).as<char>(), place.name.size());
    if (succeeds([&] { team = gpus.join_team(place); })) {
      team_ = std::move(team);
      // This one runs before the CUDA runtime's, while other ranks may still need the GPU.
      on_exit(leave_at_exit, this);
      changed_.notify_all();
      return;
    }
  }
  warn(fmt::format("collectives on GPUs go through the host, without NCCL: {}", why_not));
}

Tensor World::start(std::string_view description, Routing routing, const Tensor& input,
                    const Shape& shape, int root) {
  Lock lock(mutex_);
  require_sound();
  const Device home = body(input).device;
  if (is_gpu(home)) {
    queue_->add(fmt::format("{}, on a GPU", description), std::nullopt);
    settle(lock);
    if (!team_device_) {
      form_team(lock, home);
    }
  }
  const Device device = is_gpu(home) && team_ ? team_device_.value_or(home) : cpu();
  lock.unlock();  // allocating may wait for the GPU, which the server must be free to watch
  const bool in_place = routing == Routing::broadcast;
  Tensor from = moved_to(input, device);
  if (in_place || !body(from).buffer || !body(from).contiguous) {
    from = dense_copy(from);
  }
  Tensor to = in_place ? from : allocate({from.dtype(), shape}, device);
  lock.lock();
  require_sound();
  in_flight_.insert(in_flight_.end(), {from, to});
  std::optional<Exchange> exchange;
  if (to.size() > 0) {
    exchange = {routing,         to.dtype(),    std::min(from.size(), to.size()),
                body(from).data, body(to).data, root};
  }
  if (!is_gpu(device)) {
    queue_->add(description, exchange);
  } else if (exchange) {
    on_team(lock, [&] { team_->start(*exchange, patience); });
  }
  if (device == home) {
    return to;
  }
  lock.unlock();
  await();
  return moved_to(to, home);
}

}  // namespace detail

namespace distributed {

using detail::World;

int rank() {
  const World* world = World::joined();
  return world == nullptr ? 0 : world->transport().rank;
}

int size() {
  const World* world = World::joined();
  return world == nullptr ? 1 : world->transport().size;
}

int local_rank() {
  const World* world = World::joined();
  return world == nullptr ? 0 : world->transport().local_rank;
}

void set_timeout(std::chrono::milliseconds timeout) {
  if (timeout.count() <= 0) {
    detail::fail("set_timeout: the time must be positive, got {} ms", timeout.count());
  }
  // Longer ones would overflow the clock.
  detail::patience = std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100));
}

}  // namespace distributed
}  // namespace reel
