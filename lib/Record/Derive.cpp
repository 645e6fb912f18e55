// Runs the nodes of the shadows' autograd graph under the recorder, in the engine's order, and
// notes the shape of that graph on the way. No hook of the user's is on these nodes.

#include "Derive.h"

#include "Shadows.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/engine.h>

namespace py = pybind11;
namespace autograd = torch::autograd;

namespace llvmjit {
namespace {

using autograd::Node;
using Place = Differentiable::Place;
using Set = Differentiable::Set;

void unite(Set &set, const Set &more) {
  set.resize(std::max(set.size(), more.size()));
  for (size_t member = 0; member < more.size(); ++member)
    if (more[member])
      set[member] = true;
}

Set only(size_t member) {
  Set set(member + 1);
  set.back() = true;
  return set;
}

std::vector<unsigned> membersOf(const Set &set) {
  std::vector<unsigned> members;
  for (unsigned member = 0; member < set.size(); ++member)
    if (set[member])
      members.push_back(member);
  return members;
}

class Deriver {
public:
  Deriver(Recording &recording, Argument::List &results)
      : recording(recording), builder(*recording.builder), results(results), shadows(recording),
        function(std::make_shared<Differentiable>()) {}

  std::shared_ptr<Differentiable> run(const std::vector<at::Tensor> &reals) {
    function->tape = recording.tape;
    noteSteps();
    findViews(reals);
    recording.withMode(/*hidesAutograd=*/false, [&] {
      shadows.replay();
      findRoots();
    });
    endForward();
    c10::AutoGradMode gradMode(false);
    recording.withMode(/*hidesAutograd=*/true, [&] { runNodes(); });
    describeGraph();
    split();
    return function;
  }

private:
  /// A gradient on its way to a node, and the outputs whose parts send it.
  struct Arrival {
    at::Tensor gradient;
    Set senders;
  };

  struct Visit {
    size_t waitsFor = 0;
    std::vector<Arrival> arrivals;
    /// The outputs whose parts it belongs to, and the gradients that it leads to.
    Set owners, gradients;
    /// The saved tensors that its formula has read.
    std::set<unsigned> reads;
  };

  void requireSuccess() const {
    if (recording.failure)
      throw Uncompilable(*std::exchange(recording.failure, {}));
  }

  unsigned addResult(const Argument &value) {
    auto found = std::ranges::find(results, value);
    if (found == results.end())
      found = results.insert(found, value);
    return found - results.begin();
  }

  Place placeOf(unsigned id) {
    const std::vector<unsigned> &inputs = recording.tape.inputs;
    if (auto found = std::ranges::find(inputs, id); found != inputs.end())
      return {true, unsigned(found - inputs.begin())};
    return {false, addResult({TensorRef{id}})};
  }

  void noteSteps() {
    for (size_t step = 0; step < recording.notes.size(); ++step) {
      const Recording::Note &note = recording.notes[step];
      if (note.hasEffects)
        throw Uncompilable("it needs gradients and has side effects");
      for (const Sample &sample : note.results) {
        madeAfter[sample.id] = step + 1;
        idOfReal[sample.tensor._unsafe_get_target()] = sample.id;
      }
      for (unsigned id : note.written)
        writtenAfter[builder.storageOf(id)] = step + 1;
    }
    for (const Sample &sample : recording.inputSamples)
      idOfReal[sample.tensor._unsafe_get_target()] = sample.id;
  }

  /// The base of a view becomes a result too, since a later write to the view goes through it.
  void findViews(const std::vector<at::Tensor> &reals) {
    for (unsigned result = 0; result < reals.size(); ++result) {
      const at::Tensor &real = reals[result];
      if (!real.defined() || !real.is_view())
        continue;
      unsigned id = *tensorIdOf(results[result]);
      std::optional<unsigned> input = builder.inputOf(id);
      auto known = idOfReal.find(real._base().unsafeGetTensorImpl());
      if (placeOf(id).isInput || (known == idOfReal.end() && !input))
        continue;
      if (real.dtype() != real._base().dtype() || real.is_conj() || real.is_neg())
        throw Uncompilable("it needs gradients and returns a view of another dtype");
      unsigned base = known != idOfReal.end() ? known->second : recording.tape.inputs[*input];
      function->views.push_back(
          {result, placeOf(base),
           autograd::impl::get_view_autograd_meta(real)->get_creation_meta()});
    }
  }

  void findRoots() {
    auto consider = [&](unsigned id, const NodePointer &sink) {
      const at::Tensor &shadow = shadows[id];
      if (shadow.requires_grad() && shadow.grad_fn() && shadow.grad_fn() != sink)
        roots[{shadow.grad_fn().get(), shadow.output_nr()}] = id;
    };
    for (size_t input = 0; input < shadows.sinks.size(); ++input)
      consider(recording.tape.inputs[input], shadows.sinks[input]);
    for (const Argument &result : Argument::List(results))
      if (const auto *tensor = result.getIf<TensorRef>(); tensor && !placeOf(tensor->id).isInput)
        consider(tensor->id, {});
  }

  void endForward() {
    requireSuccess();
    for (const Shadows::Packed &entry : shadows.packed)
      function->packed.push_back(placeOf(recording.idOf(entry.tensor)));
    for (const Tape::Step &step : function->tape.steps)
      forEachLeaf(step.arguments, [&](const Argument &leaf) {
        if (const auto *number = leaf.getIf<FloatRef>())
          function->floats[number->id] = addResult(leaf);
      });
    for (unsigned symbol = 0; symbol < builder.sizes().symbolCount(); ++symbol)
      function->symbols.push_back(addResult({Expr::integer(symbol)}));
    function->givenResults = results.size();
    function->tape.inputs = recording.tape.inputs;
    for (const Signature::Input &input : recording.signature.inputs) {
      function->captured.push_back(input.captured);
      function->isWritten.push_back(input.isWritten);
    }
    function->usesGenerator = recording.signature.usesGenerator;
    builder.endForward(results);
    forwardEnd = builder.checkpoint();
  }

  /// Dense, and in the order that the output has in memory if that is dense too.
  Layout layOutTangent(unsigned id) {
    const Layout &layout = builder.layoutOf(id);
    const at::Tensor &real = TracedTensor::of(shadows[id])->real;
    std::vector<unsigned> order(layout.sizes.size());
    std::iota(order.begin(), order.end(), 0);
    if (real.is_non_overlapping_and_dense() && !real.is_contiguous())
      std::ranges::stable_sort(order, std::greater(),
                               [&](unsigned dim) { return real.stride(dim); });
    return {layout.sizes, denseStrides(layout.sizes, order)};
  }

  /// Adds the tangent of the output `id` to what other outputs send to it.
  void addOutput(unsigned id, Arrival &arrival) {
    unsigned number = function->outputs.size();
    Place place = placeOf(id);
    function->outputs.push_back(
        {.place = place,
         .isView = !place.isInput &&
                   std::ranges::count(function->views, place.number, &Differentiable::View::result),
         .type = shadows[id].scalar_type(),
         .tangent = layOutTangent(id),
         .tensor = id,
         .steps = std::max(madeAfter[id], writtenAfter[builder.storageOf(id)])});
    for (unsigned sender : membersOf(arrival.senders))
      function->outputs[sender].parents.push_back(number);
    at::Tensor tangent =
        shadows.addInput(function->outputs.back().tangent, shadows[id].scalar_type());
    roles.outputs.push_back(id);
    roles.tangents.push_back(recording.idOf(tangent));
    // Where nothing arrives, the result is never asked for.
    inner.push_back(arrival.gradient.defined() ? recording.idOf(arrival.gradient)
                                               : roles.tangents.back());
    if (arrival.gradient.defined())
      tangent = recording
                    .trace(TracedTensor::of(arrival.gradient)->real,
                           builder.markCut(inner.back(), number))
                    .add(tangent);
    arrival = {tangent, only(number)};
  }

  void runNodes() {
    std::vector<Node *> pending;
    auto meet = [&](Node *node) -> Visit & {
      auto [entry, isNew] = visits.try_emplace(node);
      if (isNew) {
        entry->second.arrivals.resize(node->num_inputs());
        pending.push_back(node);
      }
      return entry->second;
    };
    for (const auto &[edge, id] : roots)
      meet(edge.first);
    for (size_t next = 0; next < pending.size(); ++next)
      for (const autograd::Edge &edge : pending[next]->next_edges())
        if (edge.is_valid())
          ++meet(edge.function.get()).waitsFor;

    for (Node *node : pending)
      if (!visits[node].waitsFor)
        ready.emplace(node->sequence_nr(), node);
    while (!ready.empty())
      runNode(*ready.extract(std::prev(ready.end())).mapped());
  }

  void runNode(Node &node) {
    Visit &visit = visits[&node];
    order.push_back(&node);
    autograd::variable_list gradients;
    for (Arrival &arrival : visit.arrivals) {
      if (auto root = roots.find({&node, gradients.size()}); root != roots.end())
        addOutput(root->second, arrival);
      unite(visit.owners, arrival.senders);
      gradients.push_back(std::move(arrival.gradient));
    }
    if (auto sink = std::ranges::find(shadows.sinks, &node, &NodePointer::get);
        sink != shadows.sinks.end())
      return addGradient(sink - shadows.sinks.begin(), gradients[0], visit);

    size_t start = recording.tape.steps.size();
    gradients = node(std::move(gradients));
    autograd::validate_outputs(node.next_edges(), gradients,
                               [](const std::string &message) { return message; });
    requireSuccess();
    noteReads(start, visit);
    for (size_t number = 0; number < gradients.size(); ++number) {
      const autograd::Edge &edge = node.next_edge(number);
      if (!edge.is_valid())
        continue;
      Visit &next = visits[edge.function.get()];
      Arrival &arrival = next.arrivals[edge.input_nr];
      unite(arrival.senders, visit.owners);
      if (at::Tensor gradient = std::move(gradients[number]); gradient.defined())
        arrival.gradient = shadows.withoutElements(
            arrival.gradient.defined() ? arrival.gradient.add(gradient) : gradient);
      if (--next.waitsFor == 0)
        ready.emplace(edge.function->sequence_nr(), edge.function.get());
    }
    requireSuccess();
  }

  void noteReads(size_t firstStep, Visit &visit) {
    auto isSaved = [&](unsigned id) {
      unsigned storage = builder.storageOf(id);
      auto isThatTangent = [&](unsigned tangent) { return builder.storageOf(tangent) == storage; };
      return storage < forwardEnd.storages ||
             (builder.inputOf(id) && std::ranges::none_of(roles.tangents, isThatTangent));
    };
    for (const Tape::Step &step : std::span(recording.tape.steps).subspan(firstStep))
      forEachLeaf(step.arguments, [&](const Argument &leaf) {
        if (const auto *tensor = leaf.getIf<TensorRef>(); tensor && isSaved(tensor->id))
          visit.reads.insert(tensor->id);
      });
  }

  void addGradient(unsigned input, const at::Tensor &gradient, Visit &visit) {
    if (!gradient.defined())
      return;
    visit.gradients = only(function->gradients.size());
    std::vector<unsigned> owners = membersOf(visit.owners);
    auto [gate, isNew] = gateOfOwners.try_emplace(owners, function->gates.size());
    if (isNew) {
      function->gates.emplace_back();
      for (unsigned owner : owners)
        function->outputs[owner].gates.push_back(gate->second);
    }
    function->gates[gate->second].push_back(function->gradients.size());
    function->gradients.push_back(input);
    builder.storeResult(roles.gradients.emplace_back(recording.idOf(gradient)));
  }

  /// Which outputs share saved tensors, and which of those tensors the caller can reach.
  void describeGraph() {
    std::map<unsigned, Place> visible;
    for (unsigned result = 0; result < results.size(); ++result)
      if (const auto *tensor = results[result].getIf<TensorRef>())
        visible[builder.storageOf(tensor->id)] = {false, result};
    for (unsigned input = 0; input < function->tape.inputs.size(); ++input)
      visible[builder.storageOf(function->tape.inputs[input])] = {true, input};

    std::map<Place, Differentiable::Watch> watches;
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      Visit &visit = visits[*node];
      for (const autograd::Edge &edge : (*node)->next_edges())
        if (edge.is_valid())
          unite(visit.gradients, visits[edge.function.get()].gradients);
      for (unsigned owner : visit.reads.empty() ? std::vector<unsigned>() : membersOf(visit.owners))
        unite(function->outputs[owner].spends, visit.owners);
      for (unsigned id : visit.reads) {
        auto place = visible.find(builder.storageOf(id));
        if (place == visible.end())
          continue;
        roles.savedByEager.push_back(id);
        unite(watches[place->second].outputs, visit.owners);
        unite(watches[place->second].gradients, visit.gradients);
      }
    }
    for (Differentiable::Output &output : function->outputs)
      output.spends.resize(function->outputs.size());
    for (auto &[place, watch] : watches) {
      watch.place = place;
      watch.outputs.resize(function->outputs.size());
      watch.gradients.resize(function->gradients.size());
      function->watches.push_back(std::move(watch));
    }
  }

  void split() {
    if (recording.tape.inputs != function->tape.inputs)
      throw Uncompilable("a gradient formula makes a tensor without an operator");
    roles.gradients.insert(roles.gradients.end(), inner.begin(), inner.end());
    for (const Shadows::Packed &entry : shadows.packed)
      roles.unpacked.push_back(
          entry.unpacked.defined() ? std::optional(recording.idOf(entry.unpacked)) : std::nullopt);
    function->joint = builder.split(roles, forwardEnd);
    function->symbolCount = builder.sizes().symbolCount();
    function->tape.objects = recording.signature.objects;
  }

  Recording &recording;
  GraphBuilder &builder;
  Argument::List &results;
  Shadows shadows;
  std::shared_ptr<Differentiable> function;
  JointGraph::Roles roles;
  GraphBuilder::Checkpoint forwardEnd = {};

  /// Counts of steps, by tensor and by storage.
  std::unordered_map<unsigned, size_t> madeAfter, writtenAfter;
  std::unordered_map<const c10::TensorImpl *, unsigned> idOfReal;
  /// The outputs, by their edges.
  std::map<std::pair<Node *, size_t>, unsigned> roots;
  std::unordered_map<Node *, Visit> visits;
  /// By sequence number.
  std::multimap<uint64_t, Node *> ready;
  std::vector<Node *> order;
  /// By output, the gradient that it gets from other outputs.
  std::vector<unsigned> inner;
  std::map<std::vector<unsigned>, unsigned> gateOfOwners;
};

} // namespace

std::shared_ptr<Differentiable> derive(Recording &recording, Argument::List &results,
                                       const std::vector<at::Tensor> &reals) {
  // Every node would ask that pass whether its results are needed.
  if (const auto *plan = autograd::get_current_graph_task_exec_info(); plan && !plan->empty())
    throw Uncompilable("it needs gradients while torch.autograd.grad is running");
  AutocastScope autocast(std::nullopt);
  auto refuse = [](const std::string &why) {
    return Uncompilable("its gradients cannot be recorded: " + why.substr(0, why.find('\n')));
  };
  try {
    return Deriver(recording, results).run(reals);
  } catch (const c10::Error &error) {
    throw refuse(error.what_without_backtrace());
  } catch (const py::error_already_set &error) {
    throw refuse(error.what());
  } catch (python_error &error) {
    error.restore();
    throw refuse(PyErr_Occurred() ? py::error_already_set().what() : error.what());
  }
}

} // namespace llvmjit
