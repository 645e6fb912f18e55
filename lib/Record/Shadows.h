// Eager's autograd graph once more, on traced tensors.
//
// The recording call has left the user a real autograd graph, which must stay untouched. So each
// step of the tape is dispatched again on *shadows*. Autograd makes its nodes as usual, and below
// it the step is answered from the tape, with nothing computed.
#pragma once

#include "llvmjit/Record/Recording.h"
#include "llvmjit/Runtime/Differentiable.h"

namespace llvmjit {

class Shadows {
public:
  /// Each input that needs a gradient has a node with no edges, in `sinks`.
  explicit Shadows(Recording &recording);
  ~Shadows();
  Shadows(const Shadows &) = delete;
  Shadows &operator=(const Shadows &) = delete;

  /// Throws Uncompilable, or what autograd does.
  void replay();

  const at::Tensor &operator[](unsigned id) const { return tensors.at(id); }
  /// A new input of the graph whose real elements are zeros.
  at::Tensor addInput(const Layout &layout, c10::ScalarType type);

  /// `traced` with zeros for its real elements, so that their memory can be freed.
  at::Tensor withoutElements(const at::Tensor &traced);

  /// By input; null for one that needs no gradient.
  std::vector<NodePointer> sinks;
  /// Under hooks for saved tensors: each tensor that autograd has saved, and the input that has
  /// taken its place if a formula has asked for it.
  struct Packed {
    at::Tensor tensor;
    uint32_t version;
    at::Tensor unpacked = {};
  };
  std::vector<Packed> packed;

private:
  at::Tensor makeReal(const Sample &sample);
  c10::IValue boxArgument(const Argument &argument, const c10::TypePtr &type) const;
  c10::IValue makeResult(const Argument &result, const Recording::Note &note);
  std::vector<c10::IValue> makeResults(size_t step);
  void dispatch(size_t step);

  Recording &recording;
  Tape::Tensors tensors;
  /// The memory of every real tensor that eager has not kept.
  c10::Storage zeros;
};

} // namespace llvmjit
