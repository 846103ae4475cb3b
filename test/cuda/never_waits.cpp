// never-waits LABEL: works out a loss on a GPU, and ends without reading it.
#include <fstream>
#include <string>

#include <reel/reel.hpp>

using namespace reel;

namespace {

std::ofstream unflushed("unflushed");

}  // namespace

int main(int /*argc*/, char** argv) {
  unflushed << "whole";
  sparse_softmax_cross_entropy(ones({1, 4}).to(cuda(0)), tensor({std::stoi(argv[1])}).to(cuda(0)));
}
