// oneDNN 2 describes an operation in a step of its own, which oneDNN 3 dropped.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace reel::detail::host::onednn {

template <class Primitive, class... Arguments>
typename Primitive::primitive_desc describe(const dnnl::engine& engine,
                                            const dnnl::primitive_attr& options,
                                            const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments..., options};
#else
  return {typename Primitive::desc(arguments...), options, engine};
#endif
}

template <class Primitive, class... Arguments>
typename Primitive::primitive_desc describe_gradient(
    const dnnl::engine& engine, const dnnl::primitive_attr& options,
    const dnnl::convolution_forward::primitive_desc& forward, const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments..., forward, options};
#else
  return {typename Primitive::desc(arguments...), options, engine, forward};
#endif
}

}  // namespace reel::detail::host::onednn
