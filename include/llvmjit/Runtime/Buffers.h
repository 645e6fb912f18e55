// The memory of a graph's results, arena and scratch space.
#pragma once

#include <c10/core/Allocator.h>

namespace llvmjit {

/// Aligned as LibTorch's own. Safe to call, and to free, from any thread. Throws if memory is
/// short.
c10::DataPtr allocateBuffer(size_t bytes);

/// Returns the large blocks that are kept for reuse to the system.
void releaseCachedBuffers();

} // namespace llvmjit
