// What the examples in header comments take as given.
#pragma once

#include <iostream>

#include <reel/reel.hpp>

using namespace reel;
using data::Dataset;
using data::Element;

extern Tensor a, b, batch, batch_labels, images, labels, logits, loss, n, table, tokens, x, y;
extern Operation train;
extern Session session;
extern Tracer tracer;
extern nn::Dense block, net;
extern optim::Adam adam;

Tensor negated();
Tensor clipped();
void step(const Tensor& input, const Tensor& wanted = {});
