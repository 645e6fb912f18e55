// Turns the ATen operators that a call ran into a trace graph, one at a time.
//
// The builder models eager's tensors (views, aliasing, mutation and strides) so that the graph
// need not. It is shown each operator together with what that operator really returned.
#pragma once

#include "llvmjit/Import/JointGraph.h"
#include "llvmjit/Import/SizeEnv.h"
#include "llvmjit/Jit/CompiledGraph.h"
#include "llvmjit/Support/Tensor.h"

#include <stdexcept>
#include <string_view>

namespace llvmjit {

/// The program did something that no graph can repeat. It has to run uncompiled.
struct LLVMJIT_EXPORT Uncompilable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A real tensor of the recording call.
struct ObservedTensor {
  DType dtype;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t storageOffset = 0;
  /// The argument, as the builder numbers tensors, whose storage this tensor shares.
  std::optional<unsigned> aliases = std::nullopt;
  /// Whether it is that very argument, as an in-place operator's result is.
  bool isArgument = false;
};

struct OpCall {
  struct Parameter {
    std::string name;
    Argument argument;
    bool isWritten = false;
    bool isKeywordOnly = false;
  };

  std::string name;     ///< `aten::add_`
  std::string overload; ///< `Tensor`
  /// All of the schema's parameters, with defaults filled in.
  std::vector<Parameter> parameters;
  /// The tensors that it returned, in order, with lists flattened and None left out.
  std::vector<ObservedTensor> results;
  /// What `self` and `other` promote to.
  DType commonType = DType::Opaque;
  /// The type that autocast would give to the operators that this one calls.
  std::optional<DType> autocast = std::nullopt;
  /// The sizes of its results depend on the values of its arguments.
  bool isDataDependent = false;
  bool resultsShareStorage = false;
  /// It does something that cannot be undone or safely done twice.
  bool hasEffects = false;
};

class LLVMJIT_EXPORT GraphBuilder {
public:
  struct Options {
    /// Otherwise every operator but the views is called in LibTorch.
    bool appliesRules = true;
    /// A library call that may throw for some values comes before all visible writes, and the
    /// graph is left if it does. The caller can then rerun the program to reach its handlers.
    bool rerunsOnError = false;
    /// What is computed from weights alone is computed once.
    bool freezes = false;
  };

  explicit GraphBuilder(Options options);
  ~GraphBuilder();

  SizeEnv &sizes();
  /// Where in the user's source the following operators come from.
  void setLocation(std::string_view file, unsigned line);

  // Each of these returns the number of a new tensor.
  /// Strides that the sizes do not explain become symbols if `stridesVary`.
  unsigned addInput(const ObservedTensor &observed, const Exprs &sizes, bool stridesVary);
  unsigned addInput(DType dtype, const Layout &layout);
  /// A tensor that keeps the elements that `tensor` has now.
  unsigned addSnapshot(unsigned tensor);
  /// A fresh 0-d tensor that holds a number.
  unsigned addNumber(const Argument &number, DType dtype);

  /// Notes that the input `tensor` is a weight.
  void markWeight(unsigned tensor);

  /// Returns one tensor for each of the call's results, or nothing if it would be a library call
  /// and `byRuleOnly` is set. Throws Uncompilable.
  std::optional<std::vector<unsigned>> addOp(const OpCall &call, bool byRuleOnly = false);
  static bool isView(const OpCall &call);
  /// Whether the operator, composite or not, is better shown whole than in parts.
  static bool hasRule(const std::string &name);

  /// The element of a one-element tensor as a Python number; `observed` is its value now.
  Argument readItem(unsigned tensor, const Argument &observed);

  // Python's float arithmetic. Operands are numbers: constant, symbolic or FloatRef.
  /// `op` is a trace op that rounds correctly, such as "add" or "sqrt".
  FloatRef computeFloat(std::string_view op, const Argument::List &operands);
  /// The graph will run only when `predicate`, such as "lt", gives `outcome`.
  void guardFloats(std::string_view predicate, const Argument &a, const Argument &b, bool outcome);
  /// The graph will run only when `number` is `value`, sign of zero included.
  void pinFloat(FloatRef number, double value);
  Expr truncateFloat(FloatRef number, int64_t observed);

  /// The offset counts from the start of the input or fresh tensor that this one views.
  const Layout &layoutOf(unsigned tensor) const;
  /// The offset from the start of the storage. For a view of an input, this pins the input's.
  Expr storageOffsetOf(unsigned tensor);
  /// Each input whose storage offset was pinned, with that offset. The caller must check these.
  const std::vector<std::pair<unsigned, int64_t>> &pinnedOffsets() const;

  /// The inputs, numbered in the order in which they were added, that have been written.
  std::vector<unsigned> writtenInputs() const;
  /// The input that `tensor` is, or is a view of.
  std::optional<unsigned> inputOf(unsigned tensor) const;
  /// Tensors share memory if this is the same. Storages are numbered as they are made.
  unsigned storageOf(unsigned tensor) const;

  /// Marks a point that `rollBack` can return to, provided that no older tensor is written after.
  struct Checkpoint {
    void *lastOp;
    size_t guards, storages, writes;
    unsigned pins;
  };
  Checkpoint checkpoint() const;
  /// Forgets the operators since `checkpoint`, or returns false and changes nothing.
  bool rollBack(const Checkpoint &checkpoint);

  /// Ends the graph and compiles it. Throws Uncompilable, or std::runtime_error for a fault of
  /// the compiler. Does not touch Python, so it may run without the GIL.
  std::shared_ptr<const CompiledGraph> compile(const Argument::List &results, Listings *listings);

  // In place of `compile`, for a graph with gradients. Each throws Uncompilable.
  /// The inputs and operators that follow belong to the backward graph.
  void endForward(const Argument::List &results);
  /// A tensor equal to `gradient`, which other outputs send to `output`. See JointGraph::Request.
  unsigned markCut(unsigned gradient, unsigned output);
  /// Stores a result now, so that what it is computed from need not live until the end.
  void storeResult(unsigned tensor);
  /// `forwardEnd` was taken just after `endForward`.
  std::unique_ptr<JointGraph> split(const JointGraph::Roles &roles, const Checkpoint &forwardEnd);

private:
  struct Impl;
  std::shared_ptr<Impl> impl;
};

} // namespace llvmjit
