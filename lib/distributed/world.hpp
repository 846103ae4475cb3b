// This process among its ranks: joining, waiting in bounded time, and leaving.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "base/function_ref.hpp"
#include "core/body.hpp"
#include "distributed/exchange_queue.hpp"

namespace reel::detail {

// A thread of its own opens MPI, so that joining can time out too, and then moves exchanges on
// while the program computes.
class World {
 public:
  // Null in a world of one. Throws if the ranks could not be joined.
  static World* joined();

  // Whether this process has joined other ranks so far. Asking does not join them.
  static bool has_others();

  const Transport& transport() const { return *transport_; }

  // Gives a tensor of `shape` whose elements are there after the next `await`.
  Tensor start(std::string_view description, Routing routing, const Tensor& input,
               const Shape& shape, int root);

  // Waits for all that was started. Throws if the ranks disagreed on any of it.
  void await();

  // Lets what was started go on while the caller does other things.
  void continue_in_background() { changed_.notify_all(); }

  // Waits until all ranks are here.
  void meet(std::string_view description);

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Ending : std::uint8_t { no, together, alone };

  void join();
  void serve();
  void leave(int status);
  static void leave_at_exit(int status, void* world);

  void require_sound() const;
  void give_up(std::exception_ptr failure);
  void drain(Lock& lock);
  void settle(Lock& lock);
  void exchange_now(Lock& lock, Routing routing, const Tensor& from, const Tensor& to);
  bool has_shared_card(Lock& lock, Device device);
  void on_team(Lock& lock, FunctionRef<void()> call);
  void form_team(Lock& lock, Device device);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread server_;
  int process_ = 0;
  Transport* transport_ = nullptr;
  std::atomic<bool> has_joined_ = false;
  std::unique_ptr<ExchangeQueue> queue_;
  std::vector<Tensor> in_flight_;
  std::exception_ptr failure_;  // after which the ranks are out of step for good
  Ending ending_ = Ending::no;

  std::optional<Device> team_device_;  // once a team was tried
  std::unique_ptr<GpuTeam> team_;
};

}  // namespace reel::detail
