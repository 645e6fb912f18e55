// Bytecode in a form that is the same for every Python version.
//
// Almost every instruction that touches an object is an Apply: a call of a builtin such as
// `operator.add` or `getattr`. So the interpreter only moves values, and the tracer only sees
// calls.
#pragma once

#include "Python.h"

#include <memory>
#include <unordered_map>

namespace llvmjit::capture {

/// Stack effects read bottom to top.
enum class Opcode : uint8_t {
  Pop,             // a --
  Copy,            // a, (arg - 1 more) -- a, ..., a
  Swap,            // a, (arg - 2 more), b -- b, ..., a
  Push,            // -- operand, which may be null
  PushFunction,    // -- the frame's function
  Load,            // -- variable `arg`, which must be bound
  Take,            // -- variable `arg` or null; unbinds it
  Store,           // value or null --
  MakeCell,        // -- ; puts variable `arg` in a cell
  Apply,           // (arg values) -- operand(values...)
  CallStacked,     // null or callee, callee or self, (arg values) -- result; operand names keywords
  CallUnpacked,    // null, callee, tuple, dict if arg -- result
  BuildTuple,      // (arg values) -- tuple
  BuildList,       // (arg values) -- list
  Spread,          // tuple of `arg` -- its elements, the first on top
  Jump,            // --
  JumpIfTrue,      // bool --
  JumpIfFalse,     // bool --
  JumpIfExhausted, // iterator, item -- iterator, item; or jumps without both
  Return,          // value --
  MakeGenerator,   // -- ; returns the frame as a generator, which is first sent None
  Yield,           // value -- what is sent
  Raise,           // exception instance --
  Reraise,         // exception --
};

struct Instruction {
  Opcode opcode;
  /// A count, a variable, or the index of the instruction to jump to.
  int arg = 0;
  /// Kept alive by the program, or forever.
  py::handle operand = {};
  /// Of the bytecode that this is part of, in code units.
  int offset = 0;
  /// The instruction that handles an exception here, or -1; the depth of the stack that it expects;
  /// and whether it also expects the offset.
  int handler = -1, handlerDepth = 0;
  bool pushesOffset = false;
};

struct Program {
  /// Null if `code` has an instruction that the decoder has no row for.
  static std::unique_ptr<Program> decode(py::handle code);
  /// Calls the first value on the stack with the other `count`, and returns the result.
  static std::unique_ptr<Program> makeEntry(int count, Object keywordNames);

  PyCodeObject *code() const { return reinterpret_cast<PyCodeObject *>(owner.ptr()); }
  /// The first instruction after the bytecode at `offset`.
  int indexAfter(int offset) const;
  /// For each variable, whether it may be read from instruction `index` on. With `inCall`, the
  /// instruction before that one may also still raise.
  std::vector<bool> liveVariables(int index, bool inCall) const;

  /// The code object, or an entry's keyword names.
  Object owner;
  bool isEntry = false;
  int variableCount = 0;
  std::vector<Instruction> instructions;
  /// Operands that the code object does not hold.
  Objects constants;

private:
  void computeLiveness() const;

  mutable std::vector<std::vector<bool>> live;
};

class Programs {
public:
  /// Null if `code` cannot be interpreted.
  const Program *find(py::handle code) {
    auto [entry, isNew] = programs.try_emplace(code.ptr());
    if (isNew)
      entry->second = {borrow(code), Program::decode(code)};
    return entry->second.second.get();
  }

private:
  std::unordered_map<PyObject *, std::pair<Object, std::unique_ptr<Program>>> programs;
};

} // namespace llvmjit::capture
