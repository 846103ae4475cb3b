// The one symbol that an instruction set exports. The build makes all others local, so that the
// linker cannot hand AVX code to a caller that expected the baseline.
#include "cpu/simd/conversion.hpp"
#include "cpu/simd/layer_norm.hpp"
#include "cpu/simd/normalization.hpp"
#include "cpu/simd/optimizers.hpp"
#include "cpu/simd/product.hpp"
#include "cpu/simd/reduction.hpp"
#include "cpu/simd/softmax.hpp"
#include "cpu/simd/stages.hpp"
#include "cpu/simd/transpose.hpp"
#include "cpu/simd/vector_loop.hpp"
#include "cpu/simd/windows.hpp"
#include "cpu/simd/winograd.hpp"

namespace reel::detail::host::simd {

template <class T>
constexpr TypedLoops<T> typed_loops = {
    .vector_width = width<T>,
    .panel_columns = panel_columns<T>,
    .reduction = reduction_loops<T>,
    .find_extreme = find_extreme<T>,
    .transpose = transpose<T>,
    .copy_rows = copy_rows<T>,
    .multiply = multiply<T>,
    .add_vector_product = add_vector_product<T>,
    .softmax = softmax<T>,
    .log_softmax = log_softmax<T>,
    .softmax_grad = softmax_grad<T>,
    .moments = moments<T>,
    .gradient_moments = gradient_moments<T>,
    .normalize = normalize<T>,
    .layer_norm = layer_norm<T>,
    .layer_norm_grad = layer_norm_grad<T>,
    .gather_patches = gather_patches<T>,
    .add_patches = add_patches<T>,
    .avg_pool = avg_pool<T>,
    .spread_means = spread_means<T>,
    .max_pool = max_pool<T>,
    .put_at_maxima = send_to_maxima<T, false>,
    .add_at_maxima = send_to_maxima<T, true>,
    .take_at_maxima = take_at_maxima<T>,
    .adam = adam<T>,
};

extern "C" constinit const InstructionSet REEL_LOOPS_SYMBOL = {
    .name = REEL_LOOPS_NAME,
    .elementwise = {arithmetic_loops, special_loops},
    .conversion = conversion_loop,
    .winograd = winograd_loops,
    .chain = chain_loops,
    .for_float32 = typed_loops<float>,
    .for_float64 = typed_loops<double>,
};

}  // namespace reel::detail::host::simd
