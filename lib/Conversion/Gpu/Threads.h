// How the threads of a GPU block share the loops of one nest.
//
// A block runs one tile at a time. Each loop gets some bits of a thread's number, the lowest for
// the vector axis, so that a warp touches neighbouring addresses.
#pragma once

#include "../Vector/Lanes.h"
#include "../Vector/NestAnalysis.h"

namespace llvmjit {

constexpr int64_t blockThreads = 256, warpThreads = 32;
/// Of one thread's access to memory.
constexpr unsigned threadVectorBits = 128;

class Threads {
public:
  Threads(const LaneBuilder &lanes, const NestAnalysis &nest);

  /// The threads along a loop, and which of them this one is.
  int64_t countAlong(unsigned loop) const { return counts[loop]; }
  mlir::Value placeAlong(unsigned loop) const;

  /// Whether each loop is one thread's alone, so that the others must stay out of the nest.
  bool isSerial() const { return used == 1; }
  /// Whether several threads make up one result. All threads of the block must then reach each
  /// `combine` together.
  bool sharesResults() const { return reducedBits; }
  /// Whether this thread is the first of those that have the same results.
  mlir::Value isFirst() const;
  /// `total`, combined by `op` with those of the other threads that have the same results.
  mlir::Value combine(mlir::Operation *op, mlir::Value total) const;

private:
  void give(unsigned loop, int64_t count);
  mlir::Value shuffle(mlir::Value value, int64_t bit) const;

  const LaneBuilder &lanes;
  const NestAnalysis &nest;
  mlir::Value thread;
  llvm::SmallVector<int64_t> counts, strides;
  int64_t used = 1, reducedBits = 0;
};

/// Waits for all threads of the block, and makes what they have stored visible to each other.
void emitBarrier(mlir::OpBuilder &builder, mlir::Location loc);

} // namespace llvmjit
