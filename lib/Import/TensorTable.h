// Eager's tensors, in terms of immutable values.
//
// A storage has a current value: its *base*, the input or fresh result that it began as. A tensor
// is an index map into that value. A write through any tensor replaces the storage's value, so all
// other tensors on that storage see it.
#pragma once

#include "Emitter.h"
#include "llvmjit/Import/GraphBuilder.h"

#include <deque>

namespace llvmjit::importer {

struct Storage {
  mlir::Value value;
  Layout layout;
  /// The current value in this storage's own memory, at `layout`, once something has needed that.
  mlir::Value placed = nullptr;
  /// The number of the graph's argument, if it is one.
  std::optional<unsigned> input = std::nullopt;
  /// The storage offset of the base in the recording call.
  int64_t startsAt = 0;
  /// It shares memory with another storage in a way that only LibTorch knows.
  bool isShared = false;
  /// The last write, if it covered the storage. Reading it back then needs no index map.
  Layout lastWriteLayout = {};
  mlir::Value lastWrite = nullptr;
};

struct Tensor {
  unsigned storage;
  Exprs map;
  Layout layout;
  /// It is the base itself, the same Python object, and not a view that happens to equal it.
  bool isBase;
};

/// A view, by its sizes and its map into the tensor that it views.
struct View {
  Exprs sizes;
  Exprs map;
};

class TensorTable {
public:
  explicit TensorTable(Emitter &emitter) : emitter(emitter) {}

  const Tensor &operator[](unsigned id) const { return tensors[id]; }
  Storage &storageOf(unsigned id) { return storages[tensors[id].storage]; }
  DType dtypeOf(unsigned id);

  /// A tensor on a new storage. `ownsValue` says that `value` is placed, in memory of its own.
  unsigned addBase(mlir::Value value, const Layout &layout, bool ownsValue);
  /// The same view of a new storage, which has the present value and is no input.
  unsigned addSnapshot(unsigned id);
  /// The tensor that is all of `id`'s storage.
  Tensor baseOf(unsigned id);
  Tensor viewOf(const Tensor &parent, const View &view, const ObservedTensor &observed);
  unsigned add(Tensor tensor);
  void replace(unsigned id, Tensor tensor) { tensors[id] = std::move(tensor); }

  Val read(unsigned id);
  /// Stores `value`, converted and broadcast, in the tensor's elements.
  void write(unsigned id, const Val &value);
  /// Throws Uncompilable unless writes to this tensor can be modelled.
  void checkWritable(unsigned id);
  /// The storage of `id` has this placed value from now on.
  void setPlaced(unsigned id, mlir::Value placed);

  /// The storage of `id` in memory, at eager's strides.
  mlir::Value place(unsigned id);
  mlir::Value materialize(mlir::Value value, const Exprs &strides);
  /// `id` as a reference to `operand`, the op's number for its placed storage.
  TensorRef refer(unsigned id, unsigned operand) const;

  /// The first `storageCount` storages forget their copies in ops that are about to be erased.
  void forget(const llvm::SmallPtrSetImpl<mlir::Operation *> &erased, size_t storageCount);
  size_t storageCount() const { return storages.size(); }
  /// Whether one of the first `storageCount` storages was written after the first `writeCount`.
  bool wroteOlder(size_t storageCount, size_t writeCount) const;
  std::vector<unsigned> writtenInputs() const;
  size_t writeCount() const { return writes.size(); }

private:
  Emitter &emitter;
  std::deque<Storage> storages;
  std::deque<Tensor> tensors;
  /// The storage of each write so far.
  std::vector<unsigned> writes;
};

} // namespace llvmjit::importer
