#pragma once

#include <optional>

#include <reel/error.hpp>

#include "core/backend.hpp"
#include "core/op_attributes.hpp"

namespace reel::detail::gpu {

enum class Activation : std::uint8_t { none, relu, gelu_tanh };

// The epilogues that NVIDIA's libraries take: activation(result + bias + addend). The bias, which
// has a value for each column, and the addend are the chain's last inputs.
struct Epilogue {
  // Nothing if the chain is of another form.
  static std::optional<Epilogue> of(const ChainAttributes& chain,
                                    std::span<const Array* const> terms, const Array& result);

  bool has_bias = false;
  bool has_addend = false;
  Activation activation = Activation::none;
};

// Backend::takes_epilogue.
bool takes_epilogue(bool is_convolution, const ChainAttributes& chain,
                    std::span<const Array* const> inputs, std::span<const Array* const> outputs);

// Kernel::prepare for an op whose attributes are a WithEpilogue<Plain>. It gives an Epilogue.
template <class Plain>
std::shared_ptr<const void> prepare_epilogue(const KernelCall& site) {
  const std::optional<Epilogue> epilogue = Epilogue::of(
      site.attributes.as<WithEpilogue<Plain>>().epilogue, site.inputs.subspan(2), site.out());
  if (!epilogue)
    throw Error("a kernel was given an epilogue that it cannot run; this is a fault in reel");
  return std::make_shared<const Epilogue>(*epilogue);
}

// An Epilogue with its arrays, which are row-major and of the result's type. The addend has its
// size, and any shape.
struct Finish {
  bool is_empty() const {
    return bias == nullptr && addend == nullptr && activation == Activation::none;
  }

  // As a pass of its own, where a library cannot fuse it.
  void apply_to(const Array& out) const;

  const Array* bias = nullptr;
  const Array* addend = nullptr;
  Activation activation = Activation::none;
};

}  // namespace reel::detail::gpu
