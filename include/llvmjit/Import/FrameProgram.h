// The guards, effects and exit of a trace, as plain data. FrameOps.td says what each step does.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"

namespace llvmjit {

struct FrameStep {
  enum class Kind : uint8_t {
    Field,
    NarrowField,
    Slot,
    Keep,
    ExpectSame,
    ExpectDifferent,
    Invoke,
    /// The steps up to the matching EndCached are its region.
    UnlessCached,
    EndCached,
    Inspect,
    Effect,
    Exit,
  };

  Kind kind;
  /// 0 is the function's argument, and N + 1 the result of step N.
  std::vector<unsigned> operands = {};
  /// The offset, slot or helper.
  int64_t number = 0;
  std::string label = {};
  /// The function that an Inspect runs.
  size_t callee = 0;

  auto operator<=>(const FrameStep &) const = default;
};

/// Functions, each after those that it runs. The last is the entry.
using FrameProgram = std::vector<std::vector<FrameStep>>;

struct CompiledFrame {
  FrameFunction function;
  /// Keeps the machine code mapped.
  std::shared_ptr<const void> code;
};

/// Throws std::runtime_error for a fault of the compiler. It may run without the GIL.
LLVMJIT_EXPORT CompiledFrame compileFrame(const FrameProgram &program, Listings *listings);

} // namespace llvmjit
