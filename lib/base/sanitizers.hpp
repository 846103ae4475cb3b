// Which sanitizer this build has; GCC and Clang say it differently.
#pragma once

namespace reel::detail {

#if defined(__has_feature)
#define REEL_HAS_FEATURE(feature) __has_feature(feature)
#else
#define REEL_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || REEL_HAS_FEATURE(address_sanitizer)
inline constexpr bool address_sanitizer = true;
#else
inline constexpr bool address_sanitizer = false;
#endif

#if defined(__SANITIZE_THREAD__) || REEL_HAS_FEATURE(thread_sanitizer)
inline constexpr bool thread_sanitizer = true;
#else
inline constexpr bool thread_sanitizer = false;
#endif

#if defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
inline constexpr bool fuzzing = true;
#else
inline constexpr bool fuzzing = false;
#endif

}  // namespace reel::detail
