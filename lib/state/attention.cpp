// Attention's dropout draws from the generator, which is state. The rest is in ops/attention.cpp.
#include "ops/attention.hpp"

#include "ops/all.hpp"
#include "state/generator.hpp"

namespace reel {

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  using namespace detail;
  return composed("attention", [&] {
    if (!(options.dropout >= 0) || options.dropout >= 1) {
      fail("the rate of dropout must be in [0, 1), got {}", options.dropout);
    }
    return attend(query, key, value, options,
                  options.dropout > 0 ? next_key(options.seed) : Tensor());
  });
}

}  // namespace reel
