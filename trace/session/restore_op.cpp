#include "trace/session/restore_op.hpp"

#include <reel/strings.hpp>

#include "core/apply.hpp"
#include "ops/rules.hpp"
#include "trace/session/restoring.hpp"

namespace reel::detail {
namespace {

struct RestoreAttributes {
  Specs specs;
  bool operator==(const RestoreAttributes& other) const { return this == &other; }
};

}  // namespace

REEL_PRIMITIVE(restore_op){
    .name = "RestoreV2",
    .function = "",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          out = attributes.as<RestoreAttributes>().specs;
          require_shape(in[0], {}, "the prefix");
          require_shape(in[1], {std::ssize(out)}, "the keys");
        },
    .run =
        [](Inputs in, Attributes attributes) {
          const CheckpointReader reader(strings_of(in[0])[0]);
          const std::vector<std::string> keys = strings_of(in[1]);
          KeyCheck check(reader);
          for (std::size_t i = 0; i < keys.size(); ++i) {
            check.fits(keys[i], attributes.as<RestoreAttributes>().specs[i]);
          }
          check.require_all<NotFound>();
          Tensors values;
          for (std::size_t i = 0; i < keys.size(); ++i) {
            values.push_back(
                read_as(reader, keys[i], attributes.as<RestoreAttributes>().specs[i].dtype));
          }
          return values;
        },
    .effect = Effect::reads,
};

Tensors restored_tensors(const Tensor& prefix, const Tensor& keys, const Specs& specs) {
  return apply_all({restore_op, {prefix, keys}, RestoreAttributes{specs}});
}

}  // namespace reel::detail
