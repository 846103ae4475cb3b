#include "cpu/onednn.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/lru_cache.hpp"
#include "cpu/onednn_versions.hpp"
#include "cpu/parallel.hpp"

namespace reel::detail::host::onednn {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

// oneDNN crashes where an allocation fails, so it is called only with room to spare. Preparing maps
// a buffer for each piece of code that it generates; a run takes a few small objects from the heap.
void require_room_to_prepare() {
  if (!can_map(64 << 20)) throw std::bad_alloc();
}

void require_room_to_run() {
  void* volatile probe = std::malloc(64 << 10);  // volatile, or the compiler drops the call
  if (probe == nullptr) throw std::bad_alloc();
  std::free(probe);
}

const dnnl::engine& engine() {
  struct Engine : dnnl::engine {
    Engine() : dnnl::engine(kind::cpu, 0) {}
  };
  return immortal<Engine>();
}

struct Key {
  Direction direction;
  Convolution convolution;
  int threads;

  bool operator==(const Key&) const = default;
  std::uint64_t hash() const {
    return hash_of(direction, convolution.grid.axes, convolution.batch);
  }
};

// A convolution's arrays and steps, in oneDNN's terms.
struct Descriptions {
  explicit Descriptions(const Convolution& c) {
    memory::dims x_sizes{c.batch, c.groups * c.channels};
    memory::dims y_sizes{c.batch, c.groups * c.outputs};
    memory::dims filter_sizes{c.outputs, c.channels};
    for (const WindowAxis& axis : std::span(c.grid.axes).last(c.grid.rank)) {
      x_sizes.push_back(axis.input);
      y_sizes.push_back(axis.output);
      filter_sizes.push_back(axis.window);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad_before);
      after.push_back(axis.pad_after);
    }
    constexpr Tag images[] = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
    constexpr Tag filters[] = {Tag::wio, Tag::hwio, Tag::dhwio};
    constexpr Tag grouped_filters[] = {Tag::wigo, Tag::hwigo, Tag::dhwigo};
    constexpr auto f32 = memory::data_type::f32;
    if (c.groups > 1) {
      filter_sizes.insert(filter_sizes.begin(), c.groups);
    }
    x = {x_sizes, f32, images[c.grid.rank - 1]};
    y = {y_sizes, f32, images[c.grid.rank - 1]};
    filter = {filter_sizes, f32, (c.groups > 1 ? grouped_filters : filters)[c.grid.rank - 1]};
    any_filter = {filter_sizes, f32, Tag::any};
  }

  memory::desc x, y, filter, any_filter;
  memory::dims strides, gaps, before, after;
};

struct ReorderedFilter {
  memory::desc from;
  memory::desc to;
  bool operator==(const ReorderedFilter&) const = default;
};

// A primitive with the reordering of its filter. It holds no data, so threads can share it.
class Prepared {
 public:
  explicit Prepared(const Key& prepared_for)
      : direction_(prepared_for.direction), arrays_(prepared_for.convolution) {
    try {
      prepare();
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_out_of_memory) {
        throw;
      }
      usable_ = false;
    }
  }

  bool usable() const { return usable_; }

  void run(const float* a, const Filter<float>& b, float* out) const {
    const auto wrap = [](const memory::desc& array, const void* data) {
      return memory(array, engine(), const_cast<void*>(data));  // NOLINT: inputs are not written
    };
    const auto packed_bytes = static_cast<int64_t>(packed_filter_.get_size());
    const Scratch<char> scratch_data(std::max(scratch_.get_size(), reorder_scratch_.get_size()));
    require_room_to_run();
    const memory scratch = wrap(scratch_, scratch_data.data());
    dnnl::stream stream(engine());
    const auto reorder = [&](const memory& from, const memory& to) {
      reorder_.execute(stream,
                       {{DNNL_ARG_FROM, from},
                        {DNNL_ARG_TO, to},
                        {DNNL_ARG_SCRATCHPAD, wrap(reorder_scratch_, scratch_data.data())}});
    };
    if (direction_ == Direction::filter_gradient) {
      const float* dy = b.dense();
      const Scratch<char> packed_data(packed_bytes);
      require_room_to_run();
      const memory packed = wrap(packed_filter_, packed_data.data());
      primitive_.execute(stream, {{DNNL_ARG_SRC, wrap(arrays_.x, a)},
                                  {DNNL_ARG_DIFF_DST, wrap(arrays_.y, dy)},
                                  {DNNL_ARG_DIFF_WEIGHTS, packed},
                                  {DNNL_ARG_SCRATCHPAD, scratch}});
      reorder(packed, wrap(arrays_.filter, out));
    } else {
      const bool forward = direction_ == Direction::forward;
      const Packed<std::uint8_t> packed_data(
          b, ReorderedFilter{arrays_.filter, packed_filter_}, packed_bytes, [&](std::uint8_t* to) {
            const float* dense = b.dense();
            require_room_to_run();
            reorder(wrap(arrays_.filter, dense), wrap(packed_filter_, to));
          });
      require_room_to_run();
      const memory packed = wrap(packed_filter_, packed_data.data());
      primitive_.execute(
          stream, {{forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, wrap(arrays_.x, forward ? a : out)},
                   {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, wrap(arrays_.y, forward ? out : a)},
                   {DNNL_ARG_WEIGHTS, packed},
                   {DNNL_ARG_SCRATCHPAD, scratch}});
    }
    stream.wait();
  }

 private:
  // With the library's own scratch memory, a primitive may run only on the thread that made it.
  static dnnl::primitive_attr callers_scratch() {
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return options;
  }

  void prepare() {
    const dnnl::primitive_attr options = callers_scratch();
    const Descriptions& d = arrays_;
    constexpr auto direct = dnnl::algorithm::convolution_direct;
    const auto forward = describe<dnnl::convolution_forward>(
        engine(), options, dnnl::prop_kind::forward_training, direct, d.x, d.any_filter, d.y,
        d.strides, d.gaps, d.before, d.after);
    if (direction_ == Direction::forward) {
      return adopt(forward, forward.weights_desc());
    }
    if (direction_ == Direction::input_gradient) {
      const auto backward = describe_gradient<dnnl::convolution_backward_data>(
          engine(), options, forward, direct, d.x, d.any_filter, d.y, d.strides, d.gaps, d.before,
          d.after);
      return adopt(backward, backward.weights_desc());
    }
    const auto backward = describe_gradient<dnnl::convolution_backward_weights>(
        engine(), options, forward, direct, d.x, d.any_filter, d.y, d.strides, d.gaps, d.before,
        d.after);
    adopt(backward, backward.diff_weights_desc());
  }

  void adopt(const dnnl::primitive_desc& description, const memory::desc& packed_filter) {
    const std::string_view implementation = description.impl_info_str();
    usable_ = !implementation.starts_with("ref") &&
              implementation.find("gemm:") == std::string_view::npos;
    if (!usable_) {
      return;
    }
    primitive_ = dnnl::primitive(description);
    packed_filter_ = packed_filter;
    scratch_ = description.scratchpad_desc();
    const bool unpacks = direction_ == Direction::filter_gradient;
    const dnnl::reorder::primitive_desc reordering(
        engine(), unpacks ? packed_filter : arrays_.filter, engine(),
        unpacks ? arrays_.filter : packed_filter, callers_scratch());
    reorder_ = dnnl::reorder(reordering);
    reorder_scratch_ = reordering.scratchpad_desc();
  }

  Direction direction_;
  Descriptions arrays_;
  bool usable_ = false;
  dnnl::primitive primitive_;
  dnnl::reorder reorder_;
  memory::desc packed_filter_;
  memory::desc scratch_;
  memory::desc reorder_scratch_;
};

using Cache = LruCache<Key, Prepared, 256>;

}  // namespace

bool convolve(Direction direction, const Convolution& convolution, const float* a,
              const Filter<float>& b, float* out) try {
  bool done = false;
  with_openmp([&](int threads) {
    const ForkDelay delay;  // oneDNN has locks of its own
    const Key key{direction, convolution, threads};
    const auto primitive = immortal<Cache>().find_or_make(key, [&] {
      require_room_to_prepare();
      return std::make_shared<Prepared>(key);
    });
    done = primitive->usable();
    if (done) {
      primitive->run(a, b, out);
    }
  });
  return done;
} catch (const std::bad_alloc&) {
  return false;
} catch (const dnnl::error& error) {
  fail<ResourceExhausted>("oneDNN could not run the convolution: {}", error.what());
}

void forget_primitives() {
  immortal<Cache>().clear();
  const ForkDelay delay;
  // Shrinking oneDNN's own cache is the way to empty it.
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(0);
  dnnl::set_primitive_cache_capacity(capacity);
}

}  // namespace reel::detail::host::onednn
