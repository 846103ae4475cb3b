#include <reel/runtime.hpp>

std::string_view reel::version() { return REEL_VERSION; }
