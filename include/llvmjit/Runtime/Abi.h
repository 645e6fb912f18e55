// How generated code and the runtime call each other. GraphToLLVM.cpp generates the other side.
#pragma once

#include <cstdint>

namespace llvmjit {

enum class Status : int32_t {
  Done,
  /// The graph does not fit this call. Nothing visible has changed but the random generator.
  Mismatch,
  /// Eager raises on this call. Nothing visible has changed but the random generator.
  Rerun,
  /// A hook caught an exception, which the frame holds.
  Threw,
};

/// Runs tiles `begin` to `end`. `arguments` holds the tensors' addresses, then the symbols' values.
using KernelFunction = void (*)(const int64_t *arguments, int64_t begin, int64_t end,
                                char *scratch);

class Frame;

/// What a graph may ask of the runtime. No hook throws, since generated code cannot be unwound.
struct RuntimeHooks {
  Status (*call)(Frame *frame, int64_t site) noexcept;
  Status (*allocate)(Frame *frame, int64_t slot) noexcept;
  Status (*release)(Frame *frame, int64_t slot) noexcept;
  Status (*reserveArena)(Frame *frame, int64_t bytes, char **arena) noexcept;
  /// The kernel runs after those launched before it, and no later than the next `join`.
  Status (*launch)(Frame *frame, KernelFunction kernel, const int64_t *arguments,
                   int64_t argumentCount, int64_t tiles, int64_t work,
                   int64_t scratchBytes) noexcept;
  Status (*join)(Frame *frame) noexcept;
};

/// `data` holds, for each slot, the address of the tensor's first element.
using GraphFunction = Status (*)(Frame *frame, void **data, int64_t *symbols,
                                 const RuntimeHooks *hooks, const KernelFunction *kernels);

/// A pointer to a Python object, or an integer of that width.
using Word = uintptr_t;

/// A `trace.frame`. Each helper is a function of `context` and up to three words. Returns null, or
/// the slot of `table` that is to blame for leaving early: slot 0 if an effect failed.
using FrameFunction = const Word *(*)(void *context, Word *table, void *const *helpers,
                                      Word argument);

/// The least work that repays waking a thread, in the units of `trace.launch`: about 2 us.
constexpr int64_t workPerThread = 150'000;

/// Of the arena, of each thread's scratch memory, and of the buffers in them.
constexpr int64_t bufferAlignment = 64;

} // namespace llvmjit
