// The small languages that users write in strings.
#include "state/device_name.hpp"
#include "target.hpp"
#include "trace/tools/cli/prompt/statements.hpp"

namespace reel::fuzz {
namespace {

// The first three bytes choose up to three operands.
void run_einsum(std::string_view input) {
  static const std::array<Shape, 8> shapes{Shape{},        Shape{2},    Shape{2, 2},
                                           Shape{2, 3},    Shape{3, 2}, Shape{2, 2, 2},
                                           Shape{1, 2, 3}, Shape{0, 2}};
  if (input.size() < 3) return;
  std::vector<Tensor> operands;
  for (const unsigned char choice : input.substr(0, 3)) {
    if (choice != '-') operands.push_back(ones(shapes[choice % shapes.size()]));
  }
  einsum(input.substr(3), operands);
}

void run_device_name(std::string_view input) {
  detail::DeviceName name;
  name.merge(input);
  name.device();
  // What it prints must read back as the same name.
  detail::DeviceName again;
  attempt([&] { again.merge(name.text()); });
  if (again.text() != name.text()) std::abort();
}

void run_statements(std::string_view input) {
  for (const std::string& statement : prompt::statements_in(input).texts) {
    prompt::looks_like_definition(statement);
  }
  const std::size_t last_line = input.rfind('\n') + 1;
  prompt::continues(input.substr(0, last_line), input.substr(last_line));
}

}  // namespace

std::vector<Target> text_targets() {
  return {
      {"einsum", run_einsum,
       [] { return Seeds{"34-ij,jk->ik", "5--iij", "64-...ij, ...jk -> ...ik", "121i,ij,j->"}; }},
      {"device-name", run_device_name,
       [] { return Seeds{"/job:worker/replica:0/task:1/device:GPU:0", "/cpu:*", "cuda:1"}; }},
      {"statements", run_statements,
       [] {
         return Seeds{"int f(int a) { return a; } // c\nf(1'000)", "if (a) b; /* c */\nelse d;",
                      "#include <map>\nauto s = R\"x(;)x\"; char c = '\\'';",
                      "template <class T> struct A {}; do { } while (0);"};
       }},
  };
}

}  // namespace reel::fuzz
