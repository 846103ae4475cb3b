// reel-prompt: C++ at a prompt, with reel loaded and a Tracer open.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <clocale>
#include <csignal>
#include <fstream>
#include <iostream>

#include <reel/creation.hpp>
#include <reel/error.hpp>
#include <reel/math.hpp>
#include <reel/runtime.hpp>

#include "console.hpp"
#include "interpreter.hpp"
#include "statements.hpp"

namespace prompt {
namespace {

volatile std::sig_atomic_t interrupts = 0;
volatile std::sig_atomic_t is_running = 0;

// Code that runs no op cannot be stopped, so a second Ctrl-C ends the prompt.
void on_interrupt(int signal) {
  interrupts = interrupts + 1;
  if (is_running != 0 && interrupts > 1) {
    _exit(128 + signal);
  }
  if (is_running != 0) {
    reel::interrupt();
  }
}

// One that came after the last op must not hit the next statement.
void forget_interrupt() {
  try {
    reel::exp(reel::tensor(0.F));
  } catch (const reel::Cancelled&) {
    std::cerr << "interrupted\n";
  }
}

// Those that were installed beside it, or else those that it was built from.
std::filesystem::path headers() {
  std::error_code ignored;
  const auto installed = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() /
                         REEL_BINDIR_TO_INCLUDEDIR;
  return std::filesystem::exists(installed / "reel/reel.hpp", ignored) ? installed
                                                                       : REEL_SOURCE_HEADERS;
}

// False after the first statement that fails.
bool run_all(Interpreter& interpreter, const Statements& statements) {
  bool succeeded = false;
  is_running = 1;
  try {
    succeeded = std::ranges::all_of(statements.texts,
                                    [&](const std::string& text) { return interpreter.run(text); });
  } catch (const std::exception& error) {
    std::cout << std::flush;
    std::cerr << "error: " << error.what() << '\n';
  } catch (...) {
    std::cerr << "error: something that is no std::exception was thrown\n";
  }
  is_running = 0;
  if (interrupts != 0) {
    interrupts = 0;
    forget_interrupt();
  }
  std::cout << std::flush;
  return succeeded;
}

// Whether all succeeded.
bool converse(Interpreter& interpreter, Console& console) {
  bool succeeded = true;
  for (std::string code;;) {
    const std::optional<std::string> line = console.read(code.empty() ? "reel> " : "  ... ");
    if (interrupts != 0) {
      interrupts = 0;
      if (!line) {
        std::cout << '\n';
        code.clear();
        continue;
      }
    }
    if (!line && !code.empty()) {
      std::cerr << "error: the input ends inside a statement\n";
    }
    if (!line) {
      return succeeded && code.empty();
    }
    if (code.empty() && (line == "exit" || line == "quit")) {
      return succeeded;
    }
    code += *line + '\n';
    if (const Statements statements = statements_in(code);
        statements.is_complete && !continues(code, console.peek().value_or(""))) {
      succeeded = run_all(interpreter, statements) && succeeded;
      code.clear();
    }
  }
}

int run(const std::string& script, bool echoes) {
  Interpreter interpreter(headers());
  if (!script.empty() || isatty(STDIN_FILENO) == 0) {
    std::ifstream file(script);
    if (!script.empty() && !file) {
      throw std::runtime_error("cannot read " + script);
    }
    Console console(script.empty() ? std::cin : file, echoes);
    return converse(interpreter, console) ? 0 : 1;
  }
  std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe)
  struct sigaction action{};
  action.sa_handler = on_interrupt;
  sigaction(SIGINT, &action, nullptr);
  std::cout << "reel " << reel::version()
            << ". Leave the semicolon off to see a value; `tracer` lists what was recorded. Ctrl-D "
               "ends.\n";
  Console console;
  converse(interpreter, console);
  std::cout << '\n';
  return 0;
}

}  // namespace
}  // namespace prompt

int main(int argc, char** argv) try {
  CLI::App app("C++ at a prompt, with reel loaded and a Tracer called `tracer` open.",
               "reel-prompt");
  app.footer("A script, named or piped, goes on after an error, and its exit status is then 1.");
  app.set_version_flag("--version", std::string(reel::version()));
  std::string script;
  bool echoes = false;
  app.add_option("SCRIPT", script, "Read this file, and not standard input")
      ->check(CLI::ExistingFile)
      ->type_name("");
  app.add_flag("--echo", echoes, "Print each line of a script after its prompt");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return prompt::run(script, echoes);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
