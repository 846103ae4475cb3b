// Gives each value of a program a device, and adds the copies between devices.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "trace/plan/program.hpp"

namespace reel::detail {

class Placer {
 public:
  // Places all that the program has so far.
  Placer(Program& program, const Request& request);

  bool has_gpu() const { return has_gpu_; }

  // These two are for what a rewrite adds. They give the copies that must run first.
  std::vector<Instruction> place_new(Instruction& instruction);
  std::vector<Instruction> bring_to(Device device, int& value, const Node* node);

 private:
  using Copies = std::map<std::pair<int, std::int64_t>, int>;  // by value and device

  std::optional<Device> scope_of(const Node& node);
  void place(Instruction& instruction);
  Device place_kernel(Instruction& instruction);
  Device device_of_host_code(const Instruction& instruction) const;
  Device likely_device(const Instruction& instruction, const Body& result, Device first) const;
  void bring_operands_of_update(Instruction& instruction);
  int copy_on(Device device, int value, const Node* node);

  Program& program_;
  int most_gpus_;
  std::optional<Device> usual_;
  bool has_gpu_ = false;
  std::map<std::string_view, std::optional<Device>> scopes_;
  Copies constants_;
  Copies transferred_;
  std::vector<Instruction> transfers_;  // that are yet to go into the program
};

}  // namespace reel::detail
