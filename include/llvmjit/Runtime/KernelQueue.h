// Runs a series of kernels with one fork and join of PyTorch's threads.
#pragma once

#include "llvmjit/Runtime/Abi.h"

#include <cstddef>
#include <vector>

namespace llvmjit {

class KernelQueue {
public:
  /// Copies the arguments. A kernel that needs no threads runs at once, unless others are waiting.
  void push(KernelFunction kernel, const int64_t *arguments, int64_t argumentCount, int64_t tiles,
            int64_t work, int64_t scratchBytes);

  /// Runs the kernels that are waiting, each after the one before it has finished.
  void drain();

private:
  class Team;

  /// The tiles are dealt out in order to `members` threads, in `chunks` pieces for each.
  struct Job {
    KernelFunction kernel;
    size_t firstArgument;
    int64_t tiles, members, chunks;
  };

  std::vector<Job> jobs;
  std::vector<int64_t> words;
  int64_t mostMembers = 0, mostScratchBytes = 0, sharedWork = 0;
};

} // namespace llvmjit
