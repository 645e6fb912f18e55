// Runs programs on real objects. With a tracer, it inlines the Python functions that they call;
// without one, it leaves every call to CPython.
#pragma once

#include "Internals.h"
#include "Program.h"

namespace llvmjit::capture {

struct PythonFrame {
  const Program *program;
  /// The next instruction. All frames but the innermost are waiting for the one before it.
  int index = 0;
  /// The variables, then the stack. Some may be null.
  Objects slots = {};
  /// Null for the entry frame, which only calls the compiled function.
  Object function = {};
  /// The generator that this frame runs, and the exception that was being handled outside it.
  Object generator = {}, outerHandled = {};
  /// Whether it was resumed by `resume`, which wants a pair, and not by `advance`.
  bool wantsPair = false;
};

/// Where a stack of frames is, without its values. Compiled code is looked up by this.
struct Position {
  struct Entry {
    const Program *program;
    int index;
    bool wantsPair;
    /// For the function, the generator, the outer exception and each slot: whether it is in use.
    std::vector<bool> isPresent;
    bool operator==(const Entry &) const = default;
  };
  std::vector<Entry> frames;

  bool operator==(const Position &) const = default;
  size_t hash() const;
};

/// What a tracer makes of a call.
struct Outcome {
  Outcome(Object value) : value(std::move(value)) {}
  Outcome(PythonFrame frame, Object thrown = {})
      : value(std::move(thrown)), frame(std::move(frame)) {}

  /// The result or, with a frame, an exception to raise in it.
  Object value;
  /// A frame to run, whose result is the call's.
  std::optional<PythonFrame> frame;
};

class Interpreter;

/// Any of these may throw something other than a Python error, to stop the interpreter before the
/// instruction.
class Observer {
public:
  virtual ~Observer() = default;
  virtual Outcome call(Call call) = 0;
  /// The innermost frame has just jumped backwards, from instruction `from`.
  virtual void loopBack(int from) = 0;
  /// A generator has yielded or finished.
  virtual void leaveGenerator(py::handle generator) = 0;
  /// The exception being handled is about to be read or changed.
  virtual void touchHandled() = 0;
};

class Interpreter {
public:
  /// `values` are those that `position` says are present.
  Interpreter(const Position &position, std::span<const Object> values);

  /// Appends the live values to `values`.
  Position save(Objects &values) const;

  /// Runs one instruction. A Python exception that no frame handles is thrown.
  void step();
  /// As if the next instruction, a call, had given this.
  void completeCall(Outcome outcome);
  void raiseInCall(py::error_already_set &error);

  /// The innermost frame of the user's code: its file and line.
  std::pair<std::string, int> location() const;

  bool isDone() const { return frames.empty(); }
  /// Makes a frame for a suspended generator, which is sent `value` unless that is null.
  static PythonFrame resume(const Program &program, py::handle generator, Object value,
                            bool wantsPair);

  std::vector<PythonFrame> frames;
  Object result;
  Observer *observer = nullptr;

private:
  void execute(const Instruction &instruction);
  void call(const Instruction &instruction);
  Object callOutside(const Call &call, size_t linked) const;
  void jump(int target);
  void leaveFrame(Object value, std::optional<int> suspendAt);
  void unwind(Object exception, bool addsTraceback);
  size_t operandCount(const Instruction &instruction) const;
};

/// Whether `function` is one of llvmjit's protocols, which users never see in a traceback.
bool isProtocol(py::handle function);

} // namespace llvmjit::capture
