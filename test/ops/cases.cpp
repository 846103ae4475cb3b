#include "ops/cases.hpp"

#include <algorithm>
#include <cmath>

namespace reel::test {

const Rows& all_rows() {
  static const Rows rows = [] {
    restart_noise();
    Rows joined;
    for (const auto family :
         {elementwise_rows, array_rows, sequence_rows, selection_rows, matrix_rows, network_rows,
          window_rows, image_rows, state_rows, flow_rows, collective_rows}) {
      std::ranges::move(family(), std::back_inserter(joined));
    }
    return joined;
  }();
  return rows;
}

void for_each_case(Cases cases, const std::function<void(const Row&, const Tensors&)>& test) {
  for (const Row& row : all_rows()) {
    std::vector<Tensors> chosen = row.samples;
    if (cases == Cases::all) {
      chosen.insert(chosen.end(), row.edge_cases.begin(), row.edge_cases.end());
    }
    for (const Tensors& inputs : chosen) {
      std::string shapes;
      for (const Tensor& input : inputs) {
        shapes += " " + to_string(input.shape());
      }
      INFO(row.name << " of" << shapes);
      restart_noise();
      test(row, inputs);
    }
  }
}

Tensors as_type(Tensors inputs, DType dtype) {
  for (Tensor& input : inputs) {
    input = is_floating(input.dtype()) ? cast(input, dtype) : input;
  }
  return inputs;
}

double tolerance_for(const Row& row, DType dtype, const Tensors& inputs) {
  const double rounding = dtype == float64   ? 1e-13
                          : dtype == float32 ? 1e-6
                          : dtype == float16 ? 4e-3
                                             : 3e-2;
  const double terms = item_size(dtype) > 2 ? static_cast<double>(inputs[0].size()) : 0;
  return std::max(row.tolerance, rounding * (1 + std::sqrt(terms) / 4));
}

std::vector<std::size_t> floating_positions(const Tensors& inputs) {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_floating(inputs[i].dtype())) {
      positions.push_back(i);
    }
  }
  return positions;
}

Function scalar_of(const Function& call, const Tensors& inputs) {
  const Tensor weights = noise(call(inputs).shape());
  return [=](const Tensors& in) {
    const Tensor result = call(in);
    return sum(square(result + cast(weights, result.dtype())));
  };
}

Function derivative_of(const Function& scalar, std::size_t position) {
  return [=](const Tensors& in) {
    Tape tape;
    tape.watch(in[position]);
    return tape.gradient(scalar(in), in[position], {.zeros_if_unconnected = true});
  };
}

std::vector<Function> call_and_derivatives(const Row& row, const Tensors& inputs) {
  std::vector<Function> functions{row.call};
  for (const std::size_t position :
       row.differentiable ? floating_positions(inputs) : std::vector<std::size_t>()) {
    functions.push_back(derivative_of(scalar_of(row.call, inputs), position));
    functions.push_back(derivative_of(scalar_of(functions.back(), inputs), position));
  }
  return functions;
}

Tensor placeholder_like(const Tensor& x) {
  return placeholder(x.dtype(), Shape(std::vector(x.rank(), unknown)));
}

}  // namespace reel::test
