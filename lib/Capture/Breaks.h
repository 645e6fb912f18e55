// Why a trace ends before the function does.
#pragma once

#include "Python.h"

namespace llvmjit::capture {

struct Reason {
  enum class Severity : uint8_t {
    /// The graph is cut so that the compiled code can be reused. `fullgraph` allows it.
    Seam,
    /// One instruction runs in Python, between two graphs.
    Break,
    /// The rest of the call runs uncompiled.
    Fallback,
  };

  Severity severity;
  const char *explanation, *remedy;
};

namespace reasons {

using enum Reason::Severity;

// clang-format off
inline constexpr Reason
    tensorBranch{Break, "a branch depends on a tensor's value",
                 "Use torch.where or torch.cond."},
    tensorValue{Break, "a tensor's value is read into Python",
                "Keep the value in a tensor, or read it after the compiled call."},
    tensorOperation{Break, "a tensor operation cannot be recorded",
                    "Move it out of the compiled function."},
    unknownFunction{Break, "a function written in C has effects that llvmjit does not know",
                    "Move the call out of the compiled function, or accept the break."},
    unknownObject{Break, "an object's behaviour is written in C, or it is too large to guard",
                  "Convert it to tensors, numbers, tuples, lists or dicts first."},
    unsupportedCode{Break, "the function is async, or uses `except*`",
                    "Move the call out of the compiled function."},
    requested{Break, "the program asks for it", "Remove graph_break() or disable()."},

    controlFlow{Seam, "torch.cond or torch.while_loop picks its branch", ""},
    sideEffect{Seam, "an operation must run exactly once, or changes how tensors are made", ""},
    changingValue{Seam, "a value that keeps changing is needed as a constant", ""},
    outsideIterator{Seam, "an iterator from outside the graph is advanced", ""},
    readAfterWrite{Seam, "a container is read whole after it was changed", ""},
    operatorError{Seam, "a tensor operation raised an exception", ""},
    autograd{Seam, "autograd takes over", ""},
    longLoop{Seam, "a loop is long, or its length changes", ""},

    unsupportedTensor{Fallback, "it uses a tensor that is not a plain, dense CPU tensor",
                      "Convert the tensor, or leave the function uncompiled."},
    ambientMode{Fallback, "a mode or a transform is active", "Call it outside that mode."},
    overlap{Fallback, "it writes to a tensor that shares memory with another that it uses",
            "Clone one of them."},
    untraceable{Fallback, "it does something that compiled code could not repeat",
                "Wrap that part in llvmjit.disable."},
    tooManyVariants{Fallback, "it has been compiled too often",
                    "Keep the guarded value fixed, or pass it as a tensor."},
    internalError{Fallback, "of an internal error", "Please report it."};
// clang-format on

} // namespace reasons

/// Thrown by the tracer to end the trace before the current instruction.
struct Stop {
  const Reason &reason;
  std::string detail = {};
  /// If the instruction has already run: what it gave, or what it raised.
  Object result = {};
  std::optional<py::error_already_set> error = std::nullopt;
  /// If compiled code can compute `result`, a call that does; the trace then ends after the
  /// instruction.
  std::optional<Call> recipe = std::nullopt;
  /// Of a loop with no tensor work, the instruction that jumps back. It is left to the interpreter.
  int plainLoopEnd = -1;
  /// The trace ends between two instructions, and none needs to be run in Python.
  bool isBetweenInstructions = false;
};

/// One level of a walk through nested objects. Stops the trace before the C stack runs out.
class Nesting {
public:
  explicit Nesting(unsigned &depth) : depth(depth) {
    if (depth == maxDepth)
      throw Stop{reasons::untraceable, "objects are nested more than 200 deep"};
    ++depth;
  }
  ~Nesting() { --depth; }
  Nesting(const Nesting &) = delete;
  Nesting &operator=(const Nesting &) = delete;

private:
  static constexpr unsigned maxDepth = 200;
  unsigned &depth;
};

} // namespace llvmjit::capture
