// Each GPU thread is a coroutine, and runs as far ahead of the others as a GPU would let it: to a
// shuffle within its warp, and to a barrier within its block. Blocks take their threads in
// opposite orders, and start with junk in shared memory, so a missing barrier gives a wrong result.

#include "Blocks.h"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <ucontext.h>

namespace llvmjit::emulator {
namespace {

constexpr int threads = 256, warp = 32, mostBlocks = 2;

enum class Stop : uint8_t { Shuffle, Barrier, End };

struct Thread {
  std::jmp_buf context;
  Stop stop;
  int32_t offered, bits, received;
  std::array<char, 64 << 10> stack;
};

struct Block {
  KernelFunction kernel;
  const int64_t *arguments;
  int64_t tiles, id, gridSize, current;
  char *scratch;
  std::jmp_buf scheduler;
  /// As much as a kernel may declare.
  alignas(bufferAlignment) std::array<char, 48 << 10> shared;
  std::array<Thread, threads> members;
};

thread_local std::unique_ptr<Block> ownBlock;

Block &block() { return *ownBlock; }

/// `swapcontext` would make a system call each time.
[[gnu::noinline]] void switchTo(std::jmp_buf from, std::jmp_buf to) {
  if (!_setjmp(from))
    _longjmp(to, 1);
}

void require(bool condition, const char *otherwise) {
  if (condition)
    return;
  std::fprintf(stderr, "GPU emulator: %s\n", otherwise);
  std::abort();
}

void stopAt(Stop stop) {
  Thread &self = block().members[block().current];
  self.stop = stop;
  switchTo(self.context, block().scheduler);
}

void runThread() {
  for (;;) {
    stopAt(Stop::End);
    // The blocks run one after another, so they can use the same scratch memory.
    block().kernel(block().arguments, 0, block().tiles, block().scratch);
  }
}

void startThread(Thread &thread) {
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
  makecontext(&start, runThread, 0);
  if (!_setjmp(block().scheduler))
    setcontext(&start);
}

Stop runWarp(int first, int flip) {
  Block &own = block();
  for (;;) {
    for (int lane = 0; lane < warp; ++lane) {
      own.current = (first + lane) ^ flip;
      switchTo(own.scheduler, own.members[own.current].context);
    }
    Stop stop = own.members[first ^ flip].stop;
    for (int lane = 0; lane < warp; ++lane) {
      int number = (first + lane) ^ flip;
      Thread &thread = own.members[number];
      require(thread.stop == stop, "the threads of a warp diverge");
      if (stop == Stop::Shuffle)
        thread.received = own.members[number ^ thread.bits].offered;
    }
    if (stop != Stop::Shuffle)
      return stop;
  }
}

void runBlock(int flip) {
  block().shared.fill(-1);
  for (Stop stop = Stop::Barrier; stop != Stop::End;) {
    stop = runWarp(0, flip);
    for (int first = warp; first < threads; first += warp)
      require(runWarp(first, flip) == stop, "a warp misses a barrier");
  }
}

} // namespace

void launch(KernelFunction thread, const int64_t *arguments, int64_t begin, int64_t end,
            char *scratch) {
  thread_local int flip = 0;
  if (!ownBlock) {
    ownBlock = std::make_unique_for_overwrite<Block>();
    for (block().current = 0; block().current < threads; ++block().current)
      startThread(block().members[block().current]);
  }
  Block &own = block();
  own.kernel = thread;
  own.arguments = arguments;
  own.tiles = end;
  own.scratch = scratch;
  own.gridSize = std::min<int64_t>(end - begin, mostBlocks);
  for (own.id = begin; own.id < begin + own.gridSize; ++own.id)
    runBlock(flip ^= threads - 1);
}

int64_t threadId() { return block().current; }
int64_t blockId() { return block().id; }
int64_t gridSize() { return block().gridSize; }

char *sharedMemory(int64_t offset) {
  require(size_t(offset) <= block().shared.size(), "a kernel has too much shared memory");
  return block().shared.data() + offset;
}

void barrier() { stopAt(Stop::Barrier); }

int32_t shuffleXor(int32_t value, int32_t bits) {
  require(bits < warp, "a shuffle leaves its warp");
  Thread &self = block().members[block().current];
  self.offered = value;
  self.bits = bits;
  stopAt(Stop::Shuffle);
  return self.received;
}

} // namespace llvmjit::emulator
