#include "interpreter.hpp"

#include <clang/AST/Decl.h>
#include <clang/AST/DeclCXX.h>
#include <clang/AST/ExprCXX.h>
#include <clang/AST/Stmt.h>
#include <clang/Basic/DiagnosticSema.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Interpreter/Interpreter.h>
#include <dlfcn.h>
#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/TargetSelect.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <iostream>
#include <stdexcept>
#include <system_error>

#include "statements.hpp"

namespace prompt {
namespace {

void require(llvm::Error error) {
  if (error) {
    throw std::runtime_error(llvm::toString(std::move(error)));
  }
}

template <class T>
T required(llvm::Expected<T> expected) {
  require(expected.takeError());
  return std::move(*expected);
}

const clang::Stmt* body_of_last_function(const clang::DeclContext& context) {
  const clang::Decl* last = nullptr;
  for (const clang::Decl* each : context.decls()) {
    last =
        !each->isImplicit() &&
                llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl, clang::FunctionDecl>(each)
            ? each
            : last;
  }
  if (last == nullptr) {
    return nullptr;
  }
  return llvm::isa<clang::FunctionDecl>(last)
             ? last->getBody()
             : body_of_last_function(*llvm::cast<clang::DeclContext>(last));
}

// A lambda may, since it runs later.
bool reads(const clang::Stmt* code, const clang::Decl* variable) {
  if (code == nullptr || llvm::isa<clang::LambdaExpr>(code)) {
    return false;
  }
  const auto* name = llvm::dyn_cast<clang::DeclRefExpr>(code);
  return (name != nullptr && name->getDecl() == variable) ||
         llvm::any_of(code->children(),
                      [&](const clang::Stmt* part) { return reads(part, variable); });
}

std::vector<const clang::Decl*> declared_in(const clang::Stmt* body) {
  std::vector<const clang::Decl*> found;
  if (body == nullptr) {
    return found;
  }
  for (const clang::Stmt* part : body->children()) {
    if (const auto* declarations = llvm::dyn_cast<clang::DeclStmt>(part)) {
      found.insert(found.end(), declarations->decl_begin(), declarations->decl_end());
    }
  }
  return found;
}

void refuse_self_use(const std::vector<const clang::Decl*>& declared) {
  for (const clang::Decl* each : declared) {
    if (const auto* variable = llvm::dyn_cast<clang::VarDecl>(each);
        variable != nullptr && reads(variable->getInit(), variable)) {
      throw std::runtime_error("this would make a new '" + variable->getNameAsString() +
                               "' from itself; to change the old one, leave the type off");
    }
  }
}

// A failed link would spoil every template that the code was the first to use.
void require_symbols(const clang::Interpreter& interpreter, const llvm::Module& module) {
  for (const llvm::GlobalValue& symbol : module.global_values()) {
    const std::string name = symbol.getName().str();
    if (!symbol.isDeclaration() || symbol.use_empty() || symbol.hasExternalWeakLinkage() ||
        symbol.isThreadLocal() || name.starts_with("llvm.") || name == "__dso_handle" ||
        dlsym(RTLD_DEFAULT, name.c_str()) != nullptr) {
      continue;
    }
    if (auto address = interpreter.getSymbolAddress(name); !address) {
      llvm::consumeError(address.takeError());
      throw std::runtime_error(llvm::demangle(name) + " is declared, but not defined");
    }
  }
}

// The exit status of a rehearsal: 0 for a statement, 1 for a declaration, 2 if Clang refuses it,
// and 3 if it would be wrong anywhere.
int try_out(clang::Interpreter& interpreter, const std::string& code) try {
  auto unit = interpreter.Parse(code);
  if (!unit) {
    return 2;
  }
  const std::vector<const clang::Decl*> declared =
      declared_in(body_of_last_function(*unit->TUPart));
  refuse_self_use(declared);
  if (unit->TheModule) {
    require_symbols(interpreter, *unit->TheModule);
  }
  return declared.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 3;
}

std::string all_from(int descriptor) {
  std::string text;
  std::array<char, 4096> chunk{};
  for (ssize_t count = 0; (count = read(descriptor, chunk.data(), chunk.size())) > 0 ||
                          (count < 0 && errno == EINTR);) {
    text.append(chunk.data(), std::max<ssize_t>(count, 0));
  }
  constexpr std::string_view noise = "In file included from <<< inputs >>>:1:\n";
  for (std::size_t at = 0; (at = text.find(noise, at)) != std::string::npos;) {
    text.erase(at, noise.size());
  }
  return text;
}

// Clang's messages then show only what was typed.
std::string as_typed(const std::string& code) { return "\n#line 1 \"input\"\n" + code + '\n'; }

}  // namespace

Interpreter::Interpreter(const std::filesystem::path& headers) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  clang::IncrementalCompilerBuilder builder;
  builder.SetCompilerArgs({"-std=c++20", "-fPIC", "-Wno-everything", "-Werror=return-type",
                           "-Werror=return-stack-address", "-ferror-limit=3",
                           "-fshow-overloads=best", "-fno-spell-checking", "-fbracket-depth=100000",
                           "-resource-dir", REEL_CLANG_RESOURCES, "-I.", "-isystem",
                           headers.c_str()});
  clang_ = required(clang::Interpreter::create(required(builder.CreateCpp())));
  // Variables at the prompt are global, and need no capturing, but `[&]` is how people write.
  clang_->getCompilerInstance()->getDiagnostics().setSeverity(
      clang::diag::err_capture_default_non_local, clang::diag::Severity::Ignored, {});
  compile(
      "#include <reel/detail/showing.hpp>\nusing namespace reel;\nnamespace prompt { Tracer "
      "tracer; }");
}

Interpreter::~Interpreter() = default;

std::string Interpreter::in_namespace(const std::string& code) const {
  return "namespace " + namespace_ + " {" + code + '}';
}

// Clang does not recover wholly from an error, so a copy of the process tries the code first.
Interpreter::Rehearsal Interpreter::rehearse(const std::string& code) const {
  std::fflush(nullptr);
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start the compiler");
  }
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);  // it crashes on a statement in a namespace
    dup2(ends[1], STDERR_FILENO);
    _exit(try_out(*clang_, code));
  }
  close(ends[1]);
  const std::string complaints = all_from(ends[0]);
  close(ends[0]);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  const int verdict = WIFEXITED(status) ? WEXITSTATUS(status) : 2;
  return {verdict < 2, verdict == 1, verdict == 3,
          complaints.empty() ? "error: the compiler gave up on this input\n" : complaints};
}

void Interpreter::compile(const std::string& code) { require(clang_->ParseAndExecute(code)); }

// `code` defines the function of this statement's number.
void Interpreter::call(const std::string& code) {
  compile(code);
  required(clang_->getSymbolAddress("statement" + std::to_string(count_))).toPtr<void()>()();
}

bool Interpreter::run(const std::string& statement) {
  const std::string number = std::to_string(++count_);
  const auto as_function = [&](const std::string& code) {
    return in_namespace("extern \"C\" void statement" + number + "() {" + code + '}');
  };
  if (statement.starts_with('#')) {
    const Rehearsal directive = rehearse(as_typed(statement));
    directive.compiles ? compile(as_typed(statement)) : void(std::cerr << directive.complaints);
    return directive.compiles;
  }
  const bool is_closed = statement.ends_with(';');
  const std::string shown = as_function("(" + as_typed(statement) + "), ::reel::detail::Show();");
  if (!is_closed && !statement.starts_with('{') && rehearse(shown).compiles) {
    call(shown);
    return true;
  }

  const std::string code = as_typed(statement) + (is_closed ? "" : ";");
  const Rehearsal inside = rehearse(as_function(code));
  if (inside.compiles && !inside.declares) {
    call(as_function(code));
    return true;
  }
  if (inside.is_hopeless) {
    std::cerr << inside.complaints;
    return false;
  }
  const std::string declared = in_namespace("namespace n" + number + " {" + code + '}');
  const Rehearsal outside = rehearse(declared);
  if (!outside.compiles) {
    std::cerr
        << (inside.compiles || looks_like_definition(statement) ? outside : inside).complaints;
    return false;
  }
  compile(declared);
  namespace_ += "::n" + number;
  return true;
}

}  // namespace prompt
