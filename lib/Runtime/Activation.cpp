// The backward pass of one call.

#include "Activation.h"

#include "llvmjit/Runtime/Stats.h"
#include "llvmjit/Support/Log.h"

#include <pybind11/pybind11.h>
#include <torch/csrc/autograd/function.h>

namespace autograd = torch::autograd;

namespace llvmjit {
namespace {

using Kind = JointGraph::Saved::Kind;

bool any(const Differentiable::Set &set) { return std::ranges::find(set, true) != set.end(); }

bool intersect(const Differentiable::Set &a, const Differentiable::Set &b) {
  for (size_t member = 0; member < a.size(); ++member)
    if (a[member] && b[member])
      return true;
  return false;
}

} // namespace

Activation::Activation(std::shared_ptr<const Differentiable> called,
                       const Differentiable::Start &start, c10::ArrayRef<c10::IValue> results)
    : function(std::move(called)), generator(start.generator), isSpent(function->outputs.size()) {
  auto at = [&](Differentiable::Place place) -> const at::Tensor & {
    return place.isInput ? *start.inputs[place.number] : results[place.number].toTensor();
  };
  for (unsigned result : function->symbols)
    symbols.push_back(results[result].toInt());
  for (auto [id, result] : function->floats)
    floats[id] = results[result].toDouble();
  inputs.reserve(start.inputs.size());
  for (const at::Tensor *input : start.inputs)
    inputs.emplace_back(input->tensor_data());
  for (auto [input, result] : function->joint->oldValues)
    inputs[input] = Kept(results[result].toTensor());
  saved.reserve(function->joint->saved.size());
  for (const JointGraph::Saved &source : function->joint->saved) {
    if (source.kind != Kind::Result)
      saved.push_back(source.kind == Kind::Input ? inputs[source.number] : Kept());
    else if (const at::Tensor &result = results[source.number].toTensor();
             source.number < function->givenResults)
      saved.emplace_back(result.tensor_data());
    else
      saved.emplace_back(result);
  }
  for (const Differentiable::Watch &watch : function->watches)
    watched.emplace_back(counterOf(at(watch.place)), versionOf(counterOf(at(watch.place))));
  for (Differentiable::Place place : function->packed)
    packed.emplace_back(place.isInput ? at(place) : at(place).tensor_data(), /*is_output=*/false);
}

Activation::Pass &Activation::currentPass() {
  std::lock_guard lock(mutex);
  auto [entry, isNew] = passes.try_emplace(autograd::get_current_graph_task_id());
  Pass &pass = entry->second;
  if (isNew) {
    size_t outputs = function->outputs.size(), gradients = function->gradients.size();
    pass.outputs.resize(outputs);
    pass.gates.resize(function->gates.size());
    pass.hasRun = pass.isObserved = Set(outputs);
    pass.isWanted.resize(gradients);
    pass.tangents.resize(outputs);
    pass.gradients.resize(gradients + outputs);
    pass.unpacked.resize(packed.size());
  }
  return pass;
}

void Activation::endIfIdle(const Pass &pass) {
  if (std::ranges::any_of(pass.tangents, &at::Tensor::defined) ||
      std::ranges::any_of(pass.gradients, &at::Tensor::defined))
    return;
  std::lock_guard lock(mutex);
  passes.erase(autograd::get_current_graph_task_id());
}

void Activation::check(unsigned output, const Pass &pass) const {
  TORCH_CHECK(!isSpent[output], autograd::ERR_BACKWARD_TWICE);
  for (size_t number = 0; number < watched.size(); ++number) {
    const Differentiable::Watch &watch = function->watches[number];
    const auto &[counter, version] = watched[number];
    TORCH_CHECK(versionOf(counter) == version || !watch.outputs[output] ||
                    !intersect(watch.gradients, pass.isWanted),
                modifiedInPlace, watch.place.isInput ? "an input" : "a result",
                " of compiled code is at version ", versionOf(counter), "; expected version ",
                version, " instead.");
  }
}

JointGraph::Request Activation::describe(const Pass &pass) const {
  size_t count = function->outputs.size(), gradients = function->gradients.size();
  JointGraph::Request request{Set(count), Set(count), Set(gradients + count)};
  Set isReached(count);
  for (size_t output = 0; output < count; ++output) {
    request.given[output] = pass.tangents[output].defined();
    if (!request.given[output] && !isReached[output])
      continue;
    for (unsigned parent : function->outputs[output].parents) {
      if (pass.isObserved[parent])
        request.cut[parent] = request.wanted[gradients + parent] = true;
      else
        isReached[parent] = true;
    }
    for (unsigned gate : function->outputs[output].gates)
      for (unsigned gradient : function->gates[gate])
        request.wanted[gradient] = pass.isWanted[gradient];
  }
  return request;
}

Activation::Set Activation::spend(const Pass &pass) {
  const std::vector<Differentiable::Output> &outputs = function->outputs;
  for (size_t output = 0; output < outputs.size(); ++output)
    for (size_t other = 0; pass.hasRun[output] && other < outputs.size(); ++other)
      isSpent[other] = isSpent[other] || outputs[output].spends[other];
  Set isDead = isSpent;
  for (size_t output = outputs.size(); output-- > 0;)
    for (unsigned parent : outputs[output].parents)
      isDead[output] = isDead[output] || isDead[parent];
  return isDead;
}

bool Activation::isUseless(size_t number, const Set &deadOutputs) const {
  const Set &users = function->joint->saved[number].usedBy;
  for (size_t output = 0; output < deadOutputs.size(); ++output)
    if (users[output] && !deadOutputs[output])
      return false;
  return !deadOutputs.empty();
}

at::Tensor Activation::takeSaved(size_t number, Pass &pass, const Set &deadOutputs) {
  if (const JointGraph::Saved &source = function->joint->saved[number];
      source.kind == Kind::Unpacked) {
    at::Tensor &unpacked = pass.unpacked[source.number];
    if (!unpacked.defined())
      unpacked = packed[source.number].unpack().tensor_data();
    return isUseless(number, deadOutputs) ? std::move(unpacked) : unpacked;
  }
  Kept &kept = saved[number];
  TORCH_CHECK(kept.tensor.defined(), autograd::ERR_BACKWARD_TWICE);
  TORCH_CHECK(!kept.hasChanged(), modifiedInPlace, "a tensor of sizes ", kept.tensor.sizes(),
              " that compiled code has saved.");
  return isUseless(number, deadOutputs) ? std::move(kept.tensor) : kept.tensor;
}

at::Tensor Activation::layOut(unsigned output, const at::Tensor &tangent) const {
  const Layout &layout = function->outputs[output].tangent;
  c10::SmallVector<int64_t, 5> strides;
  bool fits = true;
  for (int64_t dim = 0; dim < tangent.dim(); ++dim) {
    strides.push_back(layout.strides[dim].evaluate(symbols.data()));
    fits &= tangent.size(dim) < 2 || tangent.stride(dim) == strides.back();
  }
  if (fits && !tangent.requires_grad())
    return tangent;
  return tangent.new_empty_strided(tangent.sizes(), strides).copy_(tangent);
}

bool Activation::runCompiled(Pass &pass, const JointGraph::Request &request,
                             const Set &deadOutputs) {
  auto isExotic = [](const at::Tensor &tangent) {
    return tangent.defined() &&
           (tangent.layout() != c10::kStrided || tangent.key_set().has(c10::DispatchKey::Python));
  };
  if (c10::GradMode::is_enabled() || std::ranges::any_of(pass.tangents, isExotic))
    return false;
  const Differentiable::Backward *backward = function->findBackward(request);
  if (!backward)
    return false;
  c10::SmallVector<at::Tensor, 4> tangents;
  for (unsigned output = 0; output < pass.tangents.size(); ++output)
    if (request.given[output])
      tangents.push_back(layOut(output, pass.tangents[output]));
  std::vector<at::Tensor> taken;
  taken.reserve(backward->saved.size());
  for (unsigned number : backward->saved)
    taken.push_back(takeSaved(number, pass, deadOutputs));
  std::optional<std::vector<at::Tensor>> results =
      Differentiable::run(*backward, tangents, std::move(taken), symbols);
  for (size_t number = 0, next = 0; results && number < request.wanted.size(); ++number)
    if (request.wanted[number])
      pass.accumulate(number, std::move((*results)[next++]));
  return results.has_value();
}

void Activation::propagate(Pass &pass, bool spends) {
  Set deadOutputs = spends ? spend(pass) : Set();
  JointGraph::Request request = describe(pass);
  if (any(request.wanted) && !runCompiled(pass, request, deadOutputs)) {
    {
      pybind11::gil_scoped_acquire gil;
      ++Stats::get().fallbacks;
    }
    log(LogTopic::Fallbacks, c10::GradMode::is_enabled()
                                 ? "a backward pass runs uncompiled because it creates a graph"
                                 : "a backward pass runs uncompiled because no graph fits it");
    for (unsigned output = 0; output < pass.tangents.size(); ++output)
      if (request.given[output])
        runInLibTorch(output, pass, request);
  }
  std::ranges::fill(pass.tangents, at::Tensor());
  if (!spends)
    return;
  for (size_t number = 0; number < saved.size(); ++number) {
    const JointGraph::Saved &source = function->joint->saved[number];
    if (!isUseless(number, deadOutputs))
      continue;
    saved[number] = {};
    if (source.kind == Kind::Unpacked)
      packed[source.number].reset_data();
  }
  if (std::ranges::find(deadOutputs, false) == deadOutputs.end()) {
    inputs.clear();
    std::ranges::for_each(packed, &autograd::SavedVariable::reset_data);
  }
}

} // namespace llvmjit
