// What autograd has to know of a graph whose results need gradients, and its backward graphs.
#pragma once

#include "llvmjit/Import/JointGraph.h"
#include "llvmjit/Runtime/Executable.h"
#include "llvmjit/Runtime/Nodes.h"
#include "llvmjit/Runtime/Tape.h"

namespace llvmjit {

class Frame;

/// Any number of threads may use it.
class Differentiable : public std::enable_shared_from_this<Differentiable> {
public:
  using Set = JointGraph::Set;

  /// An input or a result of the forward graph.
  struct Place {
    bool isInput;
    unsigned number;
    auto operator<=>(const Place &) const = default;
  };

  /// A result that has a history, or an input whose history the graph extends. It comes before the
  /// outputs that it is computed from. Its *part* is what eager's autograd graph has between it and
  /// those.
  struct Output {
    Place place;
    bool isView;
    c10::ScalarType type;
    Layout tangent;
    /// The outputs and the gates that its part leads to.
    std::vector<unsigned> parents = {}, gates = {};
    /// The outputs whose parts lose saved tensors when this one's has run.
    Set spends = {};
    /// Its number on the tape, and the steps after which it has its final value.
    unsigned tensor = 0;
    size_t steps = 0;
  };

  /// A result that autograd knows as a view.
  struct View {
    unsigned result;
    Place base;
    torch::autograd::CreationMeta creation;
  };

  /// A tensor that eager saves, and that must therefore not change.
  struct Watch {
    Place place;
    /// It matters if one of these outputs is differentiated for one of these gradients.
    Set outputs, gradients;
  };

  struct Backward {
    Executable executable;
    /// Of `joint->saved`.
    std::vector<unsigned> saved;
  };

  /// `listings` also gets the backward graph for all outputs and gradients.
  std::shared_ptr<const CompiledGraph> compileForward(Listings *listings);

  /// What has to be noted before the forward graph runs.
  struct Start {
    c10::SmallVector<const at::Tensor *, 16> inputs;
    /// By input. Asked for after a write, a view would take its old history for the new one.
    c10::SmallVector<torch::autograd::Edge, 16> edges;
    std::optional<GeneratorSnapshot> generator;
  };
  /// Nothing if eager refuses to write to one of `arguments`.
  std::optional<Start> start(c10::ArrayRef<const at::Tensor *> arguments) const;
  /// The results of `frame`, which has run, with their histories. Throws what a hook for saved
  /// tensors throws.
  std::vector<c10::IValue> finish(const Start &start, Frame &frame) const;

  /// Compiles it on first use. Null if there can be none.
  const Backward *findBackward(const JointGraph::Request &request) const;
  /// Runs `backward`, which frees each of `saved` after its last use. Returns the gradients that
  /// were wanted, or nothing if it does not fit these tensors.
  static std::optional<std::vector<at::Tensor>> run(const Backward &backward,
                                                    c10::ArrayRef<at::Tensor> tangents,
                                                    std::vector<at::Tensor> saved,
                                                    c10::ArrayRef<int64_t> symbols);

  std::unique_ptr<JointGraph> joint;
  Tape tape;
  /// By input: the tensor, if the graph keeps it, and whether the graph writes to it.
  std::vector<at::Tensor> captured;
  Set isWritten;
  bool usesGenerator = false;

  std::vector<Output> outputs;
  /// The input of each gradient. The backward graph's results are these gradients, and then for
  /// each output the gradient that it gets from other outputs.
  std::vector<unsigned> gradients;
  /// Groups of gradients that the same outputs' parts lead to.
  std::vector<std::vector<unsigned>> gates;
  std::vector<View> views;
  std::vector<Watch> watches;

  // Results of the forward graph.
  /// Those that only the backward graph sees come after the first `givenResults`.
  size_t resultCount = 0, givenResults = 0;
  /// Under hooks for saved tensors, what eager saves, in its order.
  std::vector<Place> packed;
  /// By FloatRef of the tape, and by symbol.
  std::map<unsigned, unsigned> floats;
  std::vector<unsigned> symbols;
  /// Those of the backward graph included.
  size_t symbolCount = 0;

private:
  struct Variant {
    JointGraph::Request request;
    Ambient ambient;
    std::unique_ptr<const Backward> backward;
  };

  std::unique_ptr<const Backward> compile(const JointGraph::Request &request) const;

  mutable std::mutex mutex;
  mutable std::vector<Variant> variants;
};

} // namespace llvmjit
