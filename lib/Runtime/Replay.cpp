// A backward pass that no graph serves, such as one that is to be differentiated in turn.
//
// The recorded operators run again in LibTorch, which gives a copy of eager's autograd graph. Where
// the copy has an input or an output of the call, its edges are led to the real one.

#include "Activation.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

namespace autograd = torch::autograd;

namespace llvmjit {
namespace {

using autograd::Edge;
using autograd::impl::gradient_edge;

/// A tensor with the elements of `data` and a node of its own, which leads along `edge`.
at::Tensor withHistory(const at::Tensor &data, Edge edge) {
  at::Tensor tensor = data.tensor_data();
  autograd::impl::set_gradient_edge(tensor, std::move(edge));
  return tensor.alias();
}

/// Changes the edges of the nodes that `start` leads to, but for those in `seen`, which gains the
/// rest. The copy is at least as deep as what it stands for, so the topological order holds.
void redirect(const Edge &start, const std::unordered_map<Edge, Edge> &changes,
              std::unordered_set<autograd::Node *> &seen) {
  std::vector<autograd::Node *> pending = {start.function.get()};
  while (!pending.empty()) {
    autograd::Node *node = pending.back();
    pending.pop_back();
    if (!node || !seen.insert(node).second)
      continue;
    for (Edge &edge : node->next_edges()) {
      if (auto change = changes.find(edge); change != changes.end())
        edge = change->second;
      else
        pending.push_back(edge.function.get());
    }
  }
}

} // namespace

void Activation::replay(size_t steps, Tape::Values &values) const {
  for (size_t input = 0; input < inputs.size(); ++input)
    if (at::Tensor &value = values.tensors[function->tape.inputs[input]];
        function->isWritten[input])
      value = value.new_empty_strided(value.sizes(), value.strides()).copy_(value);
  GeneratorSnapshot present;
  auto restore = c10::make_scope_exit([&] { present.restore(); });
  if (generator)
    generator->restore();
  for (const Tape::Step &step : std::span(function->tape.steps).first(steps))
    function->tape.run(step, values);
}

void Activation::runInLibTorch(unsigned output, Pass &pass,
                               const JointGraph::Request &request) const {
  const Differentiable &called = *function;
  TORCH_CHECK(!inputs.empty(), autograd::ERR_BACKWARD_TWICE);
  Tape::Values values{{}, symbols, floats};
  for (size_t input = 0; input < inputs.size(); ++input) {
    bool isIrrelevant = called.isWritten[input] && !called.joint->oldValues.contains(input);
    TORCH_CHECK(isIrrelevant || !inputs[input].hasChanged(), modifiedInPlace,
                "this backward pass runs compiled code again, and an input of sizes ",
                inputs[input].tensor.sizes(), " has changed since.");
    values.tensors[called.tape.inputs[input]] = inputs[input].tensor;
  }

  bool createsGraph = c10::GradMode::is_enabled();
  c10::AutoGradMode gradMode(true);
  std::vector<at::Tensor> targets;
  std::vector<size_t> numbers;
  std::unordered_set<autograd::Node *> seen;
  auto connect = [&](const at::Tensor &value, Edge edge, size_t number) {
    at::Tensor connected = withHistory(value, std::move(edge));
    seen.insert(connected.grad_fn().get());
    if (request.wanted[number]) {
      targets.push_back(connected);
      numbers.push_back(number);
    }
    return connected;
  };
  for (size_t gate = 0; gate < pass.gates.size(); ++gate) {
    for (size_t edge = 0; pass.gates[gate] && edge < called.gates[gate].size(); ++edge) {
      unsigned gradient = called.gates[gate][edge];
      at::Tensor &value = values.tensors[called.tape.inputs[called.gradients[gradient]]];
      if (const Edge &next = pass.gates[gate]->next_edge(edge); next.is_valid())
        value = connect(value, next, gradient);
    }
  }
  size_t steps = called.outputs[output].steps;
  replay(steps, values);

  std::unordered_map<Edge, Edge> cuts;
  for (size_t other = output + 1; other < called.outputs.size(); ++other) {
    if (!request.cut[other] || called.outputs[other].steps > steps)
      continue;
    const at::Tensor &value = values.tensors.at(called.outputs[other].tensor);
    cuts[gradient_edge(value)] = gradient_edge(
        connect(value, {pass.outputs[other]->getptr(), 0}, called.gradients.size() + other));
  }
  cuts.erase(Edge());
  at::Tensor root = values.tensors.at(called.outputs[output].tensor);
  values.tensors.clear();
  if (targets.empty() || !root.requires_grad())
    return;
  redirect(gradient_edge(root), cuts, seen);
  const at::Tensor &tangent = pass.tangents[output];
  std::vector<at::Tensor> results =
      autograd::grad({root}, targets, {tangent}, createsGraph, createsGraph, /*allow_unused=*/true);

  // The formulas may have read the outputs themselves.
  cuts[gradient_edge(root)] = {pass.outputs[output]->getptr(), 0};
  seen.insert(gradient_edge(tangent).function.get());
  c10::AutoGradMode asBefore(createsGraph);
  for (size_t target = 0; target < targets.size(); ++target) {
    if (results[target].defined())
      redirect(gradient_edge(results[target]), cuts, seen);
    pass.accumulate(numbers[target], std::move(results[target]));
  }
}

} // namespace llvmjit
