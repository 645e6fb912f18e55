// One run of a graph: its tensors, its symbols, and the hooks that its code calls.
#pragma once

#include "llvmjit/Runtime/Executable.h"
#include "llvmjit/Runtime/KernelQueue.h"

namespace llvmjit {

/// Used in three steps: `bind`, `run`, then `result`. None needs the GIL.
class Frame {
public:
  explicit Frame(const Executable &executable) : executable(executable) {}

  enum class Fit : uint8_t {
    Yes,
    No,
    /// The inputs are right, but one that is written shares memory with another.
    Overlap,
  };

  /// Takes the caller's arguments, which must outlive the frame, if the graph was made for such.
  Fit bind(c10::ArrayRef<const at::Tensor *> tensors, c10::ArrayRef<int64_t> integers);

  /// Throws what a library operator throws. Never returns Status::Threw, and unless it returns
  /// Status::Done, nothing has changed.
  Status run();

  c10::IValue result(size_t number);

private:
  using Dims = c10::SmallVector<int64_t, 5>;

  Dims evaluate(const Exprs &exprs) const;
  bool hasSizes(const at::Tensor &tensor, unsigned slot) const;
  bool hasStrides(const at::Tensor &tensor, unsigned slot) const;
  bool inputsOverlap() const;

  const at::Tensor &tensorIn(unsigned slot) const;
  void fill(unsigned slot, at::Tensor tensor);
  at::Tensor allocate(unsigned slot);
  at::Tensor view(unsigned slot, const Layout &layout) const;
  c10::IValue resolve(const Argument &argument) const;
  Status call(const Executable::Call &call);
  Status accept(const CallSite &site, unsigned slot, at::Tensor tensor);
  void addFoldedWeights();

  /// Runs a hook's body, and keeps any exception for `run` to throw.
  template <typename Body> Status guarded(const Body &body) noexcept;
  static const RuntimeHooks hooks;

  const Executable &executable;
  c10::SmallVector<const at::Tensor *, 8> inputs;
  /// The slots after the inputs.
  c10::SmallVector<at::Tensor, 8> owned;
  c10::SmallVector<void *, 16> data;
  c10::SmallVector<int64_t, 8> symbols;
  c10::DataPtr arena;
  KernelQueue queue;
  std::exception_ptr exception;
};

} // namespace llvmjit
