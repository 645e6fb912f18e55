// A forward graph and the backward graph of its differentiable outputs.
//
// The backward graph is linear in its *tangents*, the gradients of those outputs. So one recording
// serves every backward pass: what depends only on absent tangents is left out.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"

namespace llvmjit {

/// The operator by which a backward graph takes over its saved tensors. Like any other result of a
/// call, each is then freed or reused after its last use.
inline constexpr char takeSavedOperator[] = "llvmjit::take_saved";

class LLVMJIT_EXPORT JointGraph {
public:
  /// A subset of a list, such as that of the differentiable outputs.
  using Set = std::vector<bool>;

  /// What the builder's tensors are to autograd.
  struct Roles {
    std::vector<unsigned> outputs, tangents;
    /// The inputs of the backward graph that hooks for saved tensors supply, if it reads them.
    std::vector<std::optional<unsigned>> unpacked;
    /// What eager saves. Of the memory that the caller can change, only this may be saved.
    std::vector<unsigned> savedByEager;
    /// The results of the backward graph.
    std::vector<unsigned> gradients;
  };

  /// A tensor that the backward graph reads.
  struct Saved {
    enum class Kind : uint8_t { Input, Result, Unpacked };
    Kind kind;
    unsigned number;
    /// The outputs whose tangents need it.
    Set usedBy = {};
  };

  struct Request {
    /// The outputs that have a tangent. These tangents are the graph's arguments.
    Set given;
    /// The outputs at which the gradients that come from other outputs stop.
    Set cut;
    /// Of `Roles::gradients`.
    Set wanted;
    bool operator==(const Request &) const = default;
  };

  struct Backward {
    std::shared_ptr<const CompiledGraph> graph;
    /// The members of `saved` that it takes, in order.
    std::vector<unsigned> saved;
  };

  virtual ~JointGraph() = default;

  // These throw std::runtime_error for a fault of the compiler, and may run without the GIL, but
  // only one at a time.
  /// Its results are those that the builder was given, and then what else has to be kept.
  virtual std::shared_ptr<const CompiledGraph> compileForward(Listings *listings) = 0;
  /// The caller binds the symbols that the forward graph had.
  virtual Backward compileBackward(const Request &request, Listings *listings) = 0;

  std::vector<Saved> saved;
  /// For each input that is overwritten although the outputs depend on it, the result that holds
  /// its old value.
  std::map<unsigned, unsigned> oldValues;
};

} // namespace llvmjit
