// Joins the results of a compiled call to autograd's graph.
//
// Each output has a node, whose edges lead exactly where its part of eager's graph would: to other
// outputs, and through *gates* to the inputs. An output's node only notes its tangent. The engine
// runs newer nodes first, so by the first gate all tangents have arrived, and one backward graph
// turns them into all gradients. If they come in another order the result is still right, since
// gradients add up.
//
// Where a hook, `retain_grad` or `autograd.grad` looks at an output that others are computed from,
// the pass stops there and hands on the gradient so far.

#include "Activation.h"
#include "llvmjit/Runtime/Frame.h"

#include <torch/csrc/autograd/VariableTypeUtils.h>

namespace autograd = torch::autograd;

namespace llvmjit {
namespace {

using autograd::variable_list;
using Pass = Activation::Pass;

class CompiledNode : public autograd::Node {
public:
  CompiledNode(std::shared_ptr<Activation> activation, unsigned number, autograd::edge_list edges)
      : Node(std::move(edges)), activation(std::move(activation)), number(number) {}

protected:
  const std::shared_ptr<Activation> activation;
  const unsigned number;
};

class GateNode : public CompiledNode {
public:
  using CompiledNode::CompiledNode;

  std::string name() const override { return "CompiledBackward"; }

private:
  variable_list apply(variable_list &&) override {
    Pass &pass = activation->currentPass();
    activation->propagate(pass, /*spends=*/!autograd::get_current_graph_task_keep_graph());
    variable_list gradients;
    for (unsigned gradient : activation->function->gates[number])
      gradients.push_back(std::move(pass.gradients[gradient]));
    activation->endIfIdle(pass);
    return gradients;
  }
};

/// Its edges are those to its parents, and then those to its gates.
class OutputNode : public CompiledNode {
public:
  using CompiledNode::CompiledNode;

  std::string name() const override { return "CompiledOutputBackward"; }

private:
  static bool isObserved(Node &node) {
    if (!node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
        !node.pre_hooks().empty() || !node.post_hooks().empty())
      return true;
    const auto *plan = autograd::get_current_graph_task_exec_info();
    return plan && plan->contains(&node) && plan->at(&node).captures_;
  }

  /// Notes this node and all that it leads to.
  void introduce(Pass &pass) {
    const Differentiable &function = *activation->function;
    pass.outputs[number] = this;
    for (size_t current = number; current < function.outputs.size(); ++current) {
      if (!pass.outputs[current])
        continue;
      const Differentiable::Output &output = function.outputs[current];
      auto edge = pass.outputs[current]->next_edges().begin();
      for (unsigned parent : output.parents) {
        Node *node = pass.outputs[parent] = edge++->function.get();
        pass.isObserved[parent] = c10::GradMode::is_enabled() || isObserved(*node);
      }
      for (unsigned gate : output.gates) {
        Node *node = edge++->function.get();
        if (std::exchange(pass.gates[gate], node))
          continue;
        for (size_t next = 0; next < node->num_outputs(); ++next)
          pass.isWanted[function.gates[gate][next]] = node->task_should_compute_output(next);
      }
    }
  }

  variable_list apply(variable_list &&tangents) override {
    const Differentiable &function = *activation->function;
    const std::vector<unsigned> &parents = function.outputs[number].parents;
    Pass &pass = activation->currentPass();
    if (!pass.outputs[number])
      introduce(pass);
    activation->check(number, pass);
    pass.hasRun[number] = true;
    pass.tangents[number] = std::move(tangents[0]);
    variable_list gradients(num_outputs());
    if (std::ranges::none_of(parents,
                             [&](unsigned parent) { return bool(pass.isObserved[parent]); }))
      return gradients;
    activation->propagate(pass, /*spends=*/false);
    for (size_t edge = 0; edge < parents.size(); ++edge)
      gradients[edge] = std::move(pass.gradients[function.gradients.size() + parents[edge]]);
    if (std::ranges::find(pass.isWanted, true) == pass.isWanted.end())
      activation->endIfIdle(pass);
    return gradients;
  }
};

/// `tensor`, whose edge was `old`, has been overwritten with the value whose node is `node`.
void rebase(const at::Tensor &tensor, const autograd::Edge &old, const NodePointer &node) {
  if (!tensor.is_view()) {
    autograd::impl::rebase_history(tensor, {node, 0});
    return;
  }
  // The node that autograd puts around a write to a view expects the old value's edge first.
  NodePointer copy = makeNode<autograd::CopyBackwards>();
  copy->set_next_edges({old, {node, 0}});
  static_cast<autograd::CopyBackwards &>(*copy).src_options = tensor.options();
  autograd::impl::rebase_history(tensor, {copy, copy->add_input_metadata(tensor)});
}

} // namespace

std::optional<Differentiable::Start>
Differentiable::start(c10::ArrayRef<const at::Tensor *> arguments) const {
  Start start;
  const at::Tensor *const *next = arguments.begin();
  for (const at::Tensor &tensor : captured)
    start.inputs.push_back(tensor.defined() ? &tensor : *next++);
  c10::AutoGradMode gradMode(true);
  for (const Output &output : outputs)
    if (output.place.isInput &&
        autograd::can_mutate_inplace(*start.inputs[output.place.number], true) !=
            autograd::can_mutate_inplace_result::success)
      return std::nullopt;
  for (const at::Tensor *input : start.inputs)
    start.edges.push_back(input->requires_grad() ? autograd::impl::gradient_edge(*input)
                                                 : autograd::Edge());
  if (usesGenerator)
    start.generator.emplace();
  return start;
}

std::vector<c10::IValue> Differentiable::finish(const Start &start, Frame &frame) const {
  std::vector<c10::IValue> results;
  results.reserve(resultCount);
  for (size_t number = 0; number < resultCount; ++number)
    results.push_back(frame.result(number));
  auto at = [&](Place place) -> const at::Tensor & {
    return place.isInput ? *start.inputs[place.number] : results[place.number].toTensor();
  };
  auto activation = std::make_shared<Activation>(shared_from_this(), start, results);

  c10::SmallVector<NodePointer, 4> gateNodes, outputNodes(outputs.size());
  for (const std::vector<unsigned> &gate : gates) {
    autograd::edge_list edges;
    edges.reserve(gate.size());
    for (unsigned gradient : gate)
      edges.push_back(start.edges[gradients[gradient]]);
    gateNodes.push_back(makeNode<GateNode>(activation, gateNodes.size(), std::move(edges)));
    gateNodes.back()->add_input_metadata(autograd::Node::undefined_input());
  }
  for (size_t number = outputs.size(); number-- > 0;) {
    const Output &output = outputs[number];
    autograd::edge_list edges;
    for (unsigned parent : output.parents)
      edges.emplace_back(outputNodes[parent], 0);
    for (unsigned gate : output.gates)
      edges.emplace_back(gateNodes[gate], 0);
    NodePointer &node = outputNodes[number] =
        makeNode<OutputNode>(activation, number, std::move(edges));
    node->add_input_metadata(at(output.place));
    if (output.place.isInput) {
      rebase(at(output.place), start.edges[output.place.number], node);
    } else if (!output.isView) {
      // A library call may return a view of a tensor that only it knows.
      if (at(output.place).is_view())
        results[output.place.number] = at(output.place).tensor_data();
      autograd::impl::set_gradient_edge(at(output.place), {node, 0});
    }
  }

  // A view has a node of its own too, until it or its base is written.
  for (const View &view : views) {
    const at::Tensor &plain = results[view.result].toTensor();
    c10::AutoGradMode gradMode(view.creation != autograd::CreationMeta::NO_GRAD_MODE);
    at::Tensor tensor =
        at(view.base).as_strided(plain.sizes(), plain.strides(), plain.storage_offset());
    if (autograd::DifferentiableViewMeta *meta = autograd::impl::get_view_autograd_meta(tensor))
      meta->set_creation_meta(
          autograd::propagate_creation_meta(meta->get_creation_meta(), view.creation));
    results[view.result] = std::move(tensor);
  }
  for (size_t number = 0; number < outputs.size(); ++number)
    if (outputs[number].isView)
      autograd::impl::set_gradient_edge(at(outputs[number].place), {outputNodes[number], 0});
  return results;
}

} // namespace llvmjit
