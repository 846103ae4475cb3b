// Runs C++ a statement at a time. It alone knows Clang.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace clang {
class Interpreter;
}

namespace prompt {

class Interpreter {
 public:
  // `headers` is the folder that holds reel/.
  explicit Interpreter(const std::filesystem::path& headers);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  // False if it did not compile, which Clang has explained. What it throws passes through. Either
  // way it has declared nothing.
  bool run(const std::string& statement);

 private:
  struct Rehearsal {
    bool compiles;
    bool declares;  // its last function does, outside any block
    bool is_hopeless;
    std::string complaints;
  };

  std::string in_namespace(const std::string& code) const;
  Rehearsal rehearse(const std::string& code) const;
  void compile(const std::string& code);
  void call(const std::string& code);

  std::unique_ptr<clang::Interpreter> clang_;
  // Each declaration opens a namespace inside the last, so a name can be declared again, and one
  // whose initializer threw can be left behind.
  std::string namespace_ = "prompt";
  int count_ = 0;
};

}  // namespace prompt
