// Runs the threads of GPU blocks on one CPU thread. Generated code calls these.
#pragma once

#include "llvmjit/Runtime/Abi.h"

namespace llvmjit::emulator {

/// Runs the tiles from `begin` to `end` of `thread`, which has the arguments of a GPU kernel.
void launch(KernelFunction thread, const int64_t *arguments, int64_t begin, int64_t end,
            char *scratch);

int64_t threadId();
int64_t blockId();
int64_t gridSize();
/// The block's shared memory from `offset` on.
char *sharedMemory(int64_t offset);
void barrier();
int32_t shuffleXor(int32_t value, int32_t bits);

} // namespace llvmjit::emulator
