// Operators that stay in LibTorch.
//
// Their operands have eager's strides, so LibTorch picks eager's kernels and result layouts. The
// runtime checks every result against its type.

#include "LibraryCall.h"

#include "Strides.h"
#include "Trace/Trace.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace llvmjit::importer {
namespace {

/// The schemas of the batch and instance norms do not say that they update their statistics.
bool isWritten(const Op &op, const OpCall::Parameter &parameter) {
  if (parameter.name != "running_mean" && parameter.name != "running_var")
    return parameter.isWritten;
  for (StringRef mode : {"training", "train", "use_input_stats"})
    if (op.has(mode))
      return op.flag(mode);
  return !StringRef(op.call.name).contains("no_");
}

bool hasSymbols(const Argument::List &arguments, const TensorTable &tensors) {
  bool found = false;
  auto isSymbolic = [](const Expr &expr) { return !expr.isConstant(); };
  forEachLeaf(arguments, [&](const Argument &argument) {
    if (const auto *tensor = argument.getIf<TensorRef>())
      found |= llvm::any_of(tensors[tensor->id].layout.sizes, isSymbolic);
    const auto *integer = argument.getIf<Expr>();
    found |= argument.getIf<FloatRef>() || (integer && isSymbolic(*integer));
  });
  return found;
}

/// Whether `id` is a view of an input, and the only operand in that input's memory. A copy of the
/// view can then stand in for it, which may be far smaller than the input.
bool isLoneView(const OpCall &call, TensorTable &tensors, unsigned id) {
  const Tensor &view = tensors[id];
  bool isAlone = tensors.storageOf(id).input && !view.isBase && view.layout.extent() != 0;
  for (const OpCall::Parameter &parameter : call.parameters) {
    auto parameterOnly = ArrayRef(parameter.argument);
    forEachLeaf(parameterOnly, [&](const Argument &argument) {
      if (const auto *other = argument.getIf<TensorRef>())
        isAlone &= other->id == id || tensors[other->id].storage != view.storage;
    });
  }
  return isAlone;
}

/// Of the backward operators that stay in LibTorch. Nothing for any other operator.
std::vector<Exprs> predictGradientSizes(const Op &op) {
  auto sizesOf = [&](const char *name) { return op.tensor(name).sizes(); };
  if (op.call.name == "aten::_scaled_dot_product_flash_attention_for_cpu_backward")
    return {sizesOf("query"), sizesOf("key"), sizesOf("value")};
  if (StringRef name = op.call.name; name.contains("_pool") && name.ends_with("_backward"))
    return {sizesOf("self")};
  if (op.call.name != "aten::convolution_backward")
    return {};
  std::vector<Exprs> all = {sizesOf("input"), sizesOf("weight"), {sizesOf("grad_output")[1]}},
                     wanted;
  for (auto [sizes, flag] :
       llvm::zip(all, std::get<Argument::List>(op.argument("output_mask").value)))
    if (std::get<bool>(flag.value))
      wanted.push_back(sizes);
  return wanted.size() == op.call.results.size() ? wanted : std::vector<Exprs>();
}

/// Gives the results their layouts, and reports whether those could turn out wrong.
std::pair<std::vector<Layout>, bool> layOutResults(Op &op, TensorTable &tensors, bool isSymbolic) {
  SizeEnv &env = op.sizes();
  const OpCall &call = op.call;
  bool mayVary = isSymbolic || call.isDataDependent;
  std::vector<Exprs> predicted;
  if (isSymbolic && !call.isDataDependent) {
    try {
      predicted = predictGradientSizes(op);
      if (predicted.empty())
        predicted = predictSizes(op, tensors);
    } catch (const Declined &) {
      predicted.clear();
    }
  }
  std::vector<Layout> layouts;
  bool unpredictable = !StringRef(call.name).starts_with("aten::");
  for (auto [index, observed] : llvm::enumerate(call.results)) {
    Exprs sizes;
    auto isRight = [&](const Expr &size, int64_t now) { return env.hint(size) == now; };
    if (index < predicted.size() && llvm::equal(predicted[index], observed.sizes, isRight)) {
      for (const Expr &size : predicted[index])
        sizes.push_back(env.asSize(size));
    } else {
      for (int64_t size : observed.sizes)
        sizes.push_back(mayVary ? env.addSize(size) : size);
      unpredictable |= mayVary;
    }
    layouts.push_back({sizes, explainStrides(env, sizes, observed, mayVary)});
  }
  return {layouts, unpredictable};
}

} // namespace

void referToOperands(Argument::List &arguments, const TensorTable &tensors,
                     SmallVectorImpl<Value> &operands, function_ref<Value(unsigned)> place) {
  DenseMap<Value, unsigned> numbers;
  forEachLeaf(arguments, [&](Argument &argument) {
    unsigned *id = tensorIdOf(argument);
    if (!id)
      return;
    auto [entry, isNew] = numbers.try_emplace(place(*id), operands.size());
    if (isNew)
      operands.push_back(entry->first);
    if (argument.getIf<TensorRef>())
      argument.value = tensors.refer(*id, entry->second);
    else
      *id = entry->second;
  });
}

std::vector<unsigned> emitLibraryCall(Op &op, TensorTable &tensors, bool rerunsOnError) {
  const OpCall &call = op.call;
  Emitter &emitter = op.emitter;
  SizeEnv &env = op.sizes();

  // By storage: a tensor on it, and the memory that the operator writes. Unless the call is
  // visible anyway, an input is written by way of a copy, so that the write can be deferred.
  llvm::MapVector<unsigned, std::pair<unsigned, Value>> written;
  llvm::MapVector<unsigned, unsigned> standIns;
  Argument::List arguments;
  for (const OpCall::Parameter &parameter : call.parameters) {
    arguments.push_back(parameter.argument);
    if (!isWritten(op, parameter))
      continue;
    auto parameterOnly = ArrayRef(parameter.argument);
    forEachLeaf(parameterOnly, [&](const Argument &argument) {
      const auto *tensor = argument.getIf<TensorRef>();
      if (!tensor)
        return;
      tensors.checkWritable(tensor->id);
      if (written.contains(tensors[tensor->id].storage) || standIns.contains(tensor->id))
        return;
      if (!call.hasEffects && isLoneView(call, tensors, tensor->id)) {
        const Layout &view = tensors[tensor->id].layout;
        unsigned copy = standIns[tensor->id] =
            tensors.addBase(tensors.read(tensor->id).ir(), {view.sizes, view.strides}, false);
        written[tensors[copy].storage] = {copy, tensors.place(copy)};
        return;
      }
      const Storage &storage = tensors.storageOf(tensor->id);
      Value memory = storage.input && !call.hasEffects
                         ? tensors.materialize(storage.value, storage.layout.strides)
                         : tensors.place(tensor->id);
      written[tensors[tensor->id].storage] = {tensor->id, memory};
    });
  }
  forEachLeaf(arguments, [&](Argument &argument) {
    if (unsigned *id = tensorIdOf(argument); id && standIns.contains(*id))
      *id = standIns[*id];
  });
  bool isSymbolic = hasSymbols(arguments, tensors);
  SmallVector<Value> operands;
  referToOperands(arguments, tensors, operands, [&](unsigned id) {
    Value memory = written.lookup(tensors[id].storage).second;
    return memory ? memory : tensors.place(id);
  });

  size_t firstSymbol = env.symbolCount();
  auto [layouts, unpredictable] = layOutResults(op, tensors, isSymbolic);
  MLIRContext *context = emitter.builder.getContext();
  SmallVector<Type> types;
  for (auto [observed, layout] : llvm::zip(call.results, layouts))
    types.push_back(
        trace::TensorType::get(layout.sizes, trace::toElementType(context, observed.dtype))
            .placed(layout.strides));
  SmallVector<int32_t> writes;
  for (auto [id, memory] : llvm::make_second_range(written)) {
    writes.push_back(int32_t(llvm::find(operands, memory) - operands.begin()));
    types.push_back(memory.getType());
  }
  Exprs binds;
  for (size_t symbol = firstSymbol; symbol < env.symbolCount(); ++symbol)
    binds.push_back(Expr::size(symbol));
  bool sharesMemory = call.resultsShareStorage || llvm::any_of(call.results, [](const auto &r) {
                        return r.aliases && !r.isArgument;
                      });

  trace::CallOp::Properties properties;
  Builder &builder = emitter.builder;
  auto unitIf = [&](bool flag) { return flag ? builder.getUnitAttr() : UnitAttr(); };
  properties.callee =
      builder.getStringAttr(call.overload.empty() ? call.name : call.name + "." + call.overload);
  properties.args = trace::ArgumentsAttr::get(context, arguments);
  properties.writes = writes.empty() ? nullptr : builder.getDenseI32ArrayAttr(writes);
  properties.binds = binds.empty() ? nullptr : trace::ExprsAttr::get(context, binds);
  properties.reruns = unitIf(rerunsOnError && !isTotal(call.name) && !call.hasEffects);
  properties.removable = unitIf(isTotal(call.name) && !isSymbolic && writes.empty());
  properties.unpredictable = unitIf((unpredictable || !binds.empty()) && !call.hasEffects);
  properties.aliasing = unitIf(sharesMemory || !StringRef(call.name).starts_with("aten::"));
  properties.visible = unitIf(call.hasEffects);
  if (call.autocast)
    properties.autocast = TypeAttr::get(trace::toElementType(context, *call.autocast));
  auto callOp = trace::CallOp::create(emitter.builder, emitter.loc, types, operands, properties);

  for (auto [entry, result] : llvm::zip(llvm::make_second_range(written), callOp.getWritten())) {
    if (tensors.storageOf(entry.first).input && !call.hasEffects)
      tensors.write(tensors.add(tensors.baseOf(entry.first)), {emitter, result});
    else
      tensors.setPlaced(entry.first, result);
  }
  for (auto [view, copy] : standIns)
    tensors.write(view, tensors.read(copy));
  std::vector<unsigned> results;
  for (auto [observed, layout, value] : llvm::zip(call.results, layouts, callOp.getReturned())) {
    if (observed.isArgument) {
      // An `out=` argument is resized to fit, so it has to fit at every size.
      for (auto [size, expected] : llvm::zip(layout.sizes, tensors[*observed.aliases].layout.sizes))
        if (!call.hasEffects)
          env.holds(eq(size, expected));
      results.push_back(*observed.aliases);
      continue;
    }
    results.push_back(tensors.addBase(value, layout, true));
    tensors.storageOf(results.back()).startsAt = observed.storageOffset;
    tensors.storageOf(results.back()).isShared = observed.aliases || call.resultsShareStorage;
    if (!observed.aliases)
      continue;
    Storage &viewed = tensors.storageOf(*observed.aliases);
    // The write may be deferred, and the result would then be a view of a copy.
    if (viewed.input && !isa<BlockArgument>(viewed.value))
      throw Uncompilable("it writes to an input and then views it as another dtype or layout");
    viewed.isShared = true;
  }
  return results;
}

} // namespace llvmjit::importer
