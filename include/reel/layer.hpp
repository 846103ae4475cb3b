#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/option_scope.hpp>
#include <reel/trackable.hpp>
#include <reel/variable_scope.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

/// Applied to a layer's result, such as `relu`; empty for none.
using Activation = std::function<Tensor(Tensor)>;

/// Whether a call is for training: a bool, or a bool scalar such as a placeholder.
class Training {
 public:
  /// Known now.
  template <std::same_as<bool> Bool>
  Training(Bool training) : fixed_(training) {}
  /// Known when it runs.
  Training(const Tensor& flag);

  /// The scalar; undefined if the answer is known now.
  const Tensor& flag() const { return flag_; }
  /// False only if it is known now that this is not training.
  bool may_be() const { return fixed_; }

 private:
  bool fixed_ = true;
  Tensor flag_;
};

/// A function with variables, which it makes on its first call, in a scope of its name, and keeps.
/// An unnamed layer takes the next of "dense", "dense_1", ... Beside each class is a function that
/// makes a layer and calls it once, which shares variables by the scope's `reuse`. If a first call
/// throws, the next goes on in the same scope, with the variables that were made. Threads may
/// share a layer; they wait for its first call.
///
///     struct Residual : nn::Layer {
///       Tensor operator()(const Tensor& x) {
///         const Building building(*this, "", "residual");
///         if (building) gain = get_variable("gain", {});
///         return x + gain * inner(x);
///       }
///       Variable gain;
///       nn::Dense inner{8};
///     };
class Layer : public Trackable {
 public:
  Layer() = default;
  /// A copy would have weights of its own or share them, by whether it had been called. So a layer
  /// can only be moved. To use one in two places, pass `std::ref(layer)`.
  Layer(Layer&&) = default;
  Layer& operator=(Layer&&) = default;

  /// Its variables and those of the layers in it, in the order they were made. They are tracked by
  /// their names within its scope, and any from elsewhere as "shared_N". There are none before the
  /// first call.
  const std::vector<Variable>& variables() const { return variables_; }

  /// Those of them that are trainable.
  std::vector<Variable> trainable_variables() const;

 protected:
  /// When a layer may make or find variables, itself or through the layers that it calls.
  enum class Builds : std::uint8_t {
    on_any_call,
    on_first_call,  ///< Later calls are then a little faster.
  };

  /// Make one at the top of each call. It opens the layer's scope, in which later calls find the
  /// variables of the first, as in a template. All that is used there becomes the layer's.
  class Building {
   public:
    /// The scope is `name`, or if that is empty `default_name`, numbered.
    Building(Layer& layer, std::string_view name, std::string_view default_name,
             Builds builds = Builds::on_any_call);
    Building(const Building&) = delete;
    Building& operator=(const Building&) = delete;
    ~Building();

    /// Whether this is the first call.
    explicit operator bool() const { return is_first_; }

   private:
    struct State;
    bool is_first_ = false;
    std::unique_ptr<State> state_;
  };

 private:
  struct Home;

  std::vector<Variable> variables_;
  std::vector<const void*> identities_;  // of those, sorted
  std::shared_ptr<Home> home_;           // set once it is built
  std::shared_ptr<Home> failed_home_;    // that of a first call which threw
};

/// Layers and functions, applied in turn. Those that take a Training get it.
///
///     nn::Sequential net(nn::Dense(64), nn::BatchNorm(), relu, nn::Dropout(0.5), nn::Dense(10));
class Sequential : public Layer {
 public:
  /// Its scope is "sequential", numbered. It takes the steps over.
  template <class... Steps>
  explicit Sequential(Steps... steps) {
    (add(std::move(steps)), ...);
  }

  /// Appends a step, before the first call.
  template <class Step>
  void add(Step step) {
    constexpr bool takes_training = std::invocable<Step&, const Tensor&, const Training&>;
    static_assert(takes_training || std::invocable<Step&, const Tensor&>,
                  "a step takes a tensor, and perhaps a Training; put other functions in a lambda");
    steps_.emplace_back([kept = std::make_shared<Step>(std::move(step))](
                            const Tensor& x, [[maybe_unused]] const Training& training) -> Tensor {
      if constexpr (takes_training) {
        return (*kept)(x, training);
      } else {
        return (*kept)(x);
      }
    });
  }

  /// Applies the steps.
  Tensor operator()(const Tensor& x, const Training& training = false);

 private:
  std::vector<std::function<Tensor(const Tensor&, const Training&)>> steps_;
};

/// A table of the names, types and shapes of `variables`, with the numbers of their elements.
std::string summarize(const std::vector<Variable>& variables);

/// A getter for 16-bit activations: trainable variables are kept in float32, and cast on each use.
/// Their gradients are then float32 too, as loss scaling needs.
///
///     VariableScope scope("net", {.custom_getter = nn::float32_weights});
Variable float32_weights(const Getter& next, const VariableRequest& request);

}  // namespace reel::nn
#pragma GCC visibility pop
