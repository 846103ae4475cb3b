#include "serve.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>
#include <map>

namespace bench {

void serve(const Workloads& workloads) {
  const std::map<std::string, Mode> modes = {{"eager", Mode::eager}, {"replay", Mode::replay}};
  const std::string version =
      std::string(reel::version()) + " (" + std::string(reel::instruction_set()) + ")";
  std::map<std::pair<std::string, std::string>, Started> started;
  std::string name;
  std::string mode;
  for (std::string seconds; std::cin >> name >> mode >> seconds;) {
    nlohmann::json reply = {{"version", version}};
    try {
      if (seconds == "alone") {
        std::erase_if(started, [&](const auto& run) { return run.first != std::pair(name, mode); });
        reel::synchronize();
        reel::release_cached_memory();
        seconds = "0";
      }
      const auto workload = std::ranges::find(workloads, name, &Workload::name);
      if (workload != workloads.end() && modes.contains(mode)) {
        const Started& run =
            started.try_emplace({name, mode}, *workload, modes.at(mode)).first->second;
        reply["seconds"] = run.measure(std::stod(seconds)).median;
        reply["check"] = run.check;
        reply["first_call"] = run.first_call;
      } else {
        reply["skip"] = "no such workload or mode";
      }
    } catch (const std::exception& error) {
      reply["error"] = error.what();
    }
    std::cout << reply << '\n' << std::flush;
  }
}

}  // namespace bench
