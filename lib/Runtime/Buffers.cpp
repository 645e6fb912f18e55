// LibTorch's allocator is slow at both ends. A small block takes posix_memalign longer than a
// kernel takes to fill it. A large one comes fresh from the system, and faulting its pages in takes
// several times as long as writing them. So small blocks come from malloc, and a few large ones are
// kept.

#include "llvmjit/Runtime/Buffers.h"

#include "llvmjit/Runtime/Abi.h"

#include <c10/core/CPUAllocator.h>

#include <array>
#include <atomic>
#include <sys/mman.h>

namespace llvmjit {
namespace {

constexpr size_t maxSmall = 960, minLarge = 1 << 20, maxCachedBytes = 64 << 20;
constexpr size_t hugePage = 2 << 20;

/// Just before the data.
struct Header {
  void *block;
  size_t bytes;
};

Header &headerOf(void *data) { return static_cast<Header *>(data)[-1]; }

void *carve(size_t bytes) {
  void *block = std::malloc(bytes + bufferAlignment);
  if (!block)
    return nullptr;
  static_assert(sizeof(Header) <= alignof(std::max_align_t), "the header fits before the data");
  auto address = (reinterpret_cast<uintptr_t>(block) + bufferAlignment) & -bufferAlignment;
  auto *data = reinterpret_cast<void *>(address);
  headerOf(data) = {block, bytes};
  return data;
}

void freeBlock(void *data) { std::free(headerOf(data).block); }

// No lock, so that a fork can come at any time.
std::array<std::atomic<void *>, 8> cached;
std::atomic<size_t> cachedBytes, nextVictim;

void *take(std::atomic<void *> &entry) {
  void *data = entry.exchange(nullptr);
  if (data)
    cachedBytes -= headerOf(data).bytes;
  return data;
}

void evict(std::atomic<void *> &entry) {
  if (void *data = take(entry))
    freeBlock(data);
}

void recycle(void *data) {
  size_t bytes = headerOf(data).bytes;
  for (size_t attempt = 0; bytes <= maxCachedBytes && attempt <= cached.size(); ++attempt) {
    if ((cachedBytes += bytes) <= maxCachedBytes)
      for (std::atomic<void *> &entry : cached)
        if (void *empty = nullptr; entry.compare_exchange_strong(empty, data))
          return;
    cachedBytes -= bytes;
    evict(cached[nextVictim++ % cached.size()]);
  }
  freeBlock(data);
}

void *allocateLarge(size_t bytes) {
  for (std::atomic<void *> &entry : cached) {
    void *data = take(entry);
    if (data && headerOf(data).bytes >= bytes && headerOf(data).bytes <= bytes + bytes / 8)
      return data;
    if (data)
      recycle(data);
  }
  void *data = carve(bytes);
  if (uintptr_t start = (reinterpret_cast<uintptr_t>(data) + hugePage - 1) & -hugePage;
      data && bytes >= 2 * hugePage)
    madvise(reinterpret_cast<void *>(start), (bytes - hugePage) & -hugePage, MADV_HUGEPAGE);
  return data;
}

} // namespace

c10::DataPtr allocateBuffer(size_t bytes) {
  bool isSmall = bytes && bytes <= maxSmall, isLarge = bytes >= minLarge && bytes <= PTRDIFF_MAX;
  // The profiler sees only what LibTorch allocates. And LibTorch words the error.
  void *data = nullptr;
  if (isSmall || (isLarge && !c10::memoryProfilingEnabled()))
    data = isSmall ? carve(bytes) : allocateLarge(bytes);
  if (!data)
    return c10::GetCPUAllocator()->allocate(bytes);
  return {data, data, isSmall ? freeBlock : recycle, c10::kCPU};
}

void releaseCachedBuffers() { std::ranges::for_each(cached, evict); }

} // namespace llvmjit
