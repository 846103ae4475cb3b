// What moves bytes between ranks. It is a plugin, so that a program started alone needs no MPI.
#pragma once

#include "core/exchange.hpp"

namespace reel::detail {

// One thread uses it at a time. Failures are std::runtime_error.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  // The one before must be done.
  virtual void start(const Exchange& exchange) = 0;
  // Moves the exchange on, without waiting.
  virtual bool is_done() = 0;
  // False once the program has ended MPI itself.
  virtual bool is_open() = 0;
  // For the thread that opened it, when all ranks are leaving.
  virtual void close() = 0;

  int rank = 0;
  int size = 1;
  int local_rank = 0;
  bool allows_background = false;  // whether it can be used while the program calls MPI itself
};

struct Launch;

// The plugin's one symbol. It waits for all ranks, and gives null for another version of reel.
using OpenTransport = Transport*(const char* version);

// Throws if the plugin is not there, or MPI cannot join all that were launched.
Transport& open_transport(const Launch& launch);

}  // namespace reel::detail
