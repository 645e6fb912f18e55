// What a graph computes from frozen weights alone.
//
// One graph serves every model of the same structure, so the results are kept for each set of
// weights that it has been called with. The weights themselves are not kept alive.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"

#include <ATen/core/Tensor.h>

#include <mutex>

namespace llvmjit {

class Executable;

/// Any number of threads may use it.
class FoldedWeights {
public:
  explicit FoldedWeights(std::unique_ptr<const Executable> folder);
  ~FoldedWeights();

  /// The folder's results, computed now unless it has run on these very values before.
  std::vector<at::Tensor> get(c10::ArrayRef<const at::Tensor *> weights);

private:
  /// A weight as it was when it was folded.
  struct Source {
    explicit Source(const at::Tensor &weight);
    bool isIn(const at::Tensor &weight) const;

    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const void *data;
    int64_t version;
  };
  struct Entry {
    std::vector<Source> sources;
    std::vector<at::Tensor> results;
  };

  std::unique_ptr<const Executable> folder;
  std::mutex mutex;
  std::vector<Entry> entries;
};

} // namespace llvmjit
