// Applies view rules and value rules, and holds what they say against what eager really did.

#include "OpImport.h"

#include "Strides.h"
#include "Trace/Trace.h"
#include "Views.h"

using namespace mlir;

namespace llvmjit::importer {
namespace {

const RuleTable &rules() {
  static const RuleTable table = [] {
    RuleTable all;
    addRules(all);
    return all;
  }();
  return table;
}

/// `add` for `aten::add` and `aten::add_`, `__and__` for `aten::__iand__`.
std::string functionalName(const OpCall &call) {
  StringRef name = call.name;
  require(name.consume_front("aten::"), "it is not an ATen operator");
  if (call.parameters.empty() || !call.parameters.front().isWritten)
    return name.str();
  if (name.consume_front("__i"))
    return "__" + name.str();
  name.consume_back("_");
  return name.str();
}

/// The rule of an op with the SameAsAten trait.
Results applySameAsAten(Op &op, StringRef name) {
  auto registered =
      RegisteredOperationName::lookup(("trace." + name).str(), op.emitter.builder.getContext());
  require(registered && registered->hasTrait<trace::SameAsAten>(), "it has no rule");
  SmallVector<Operand> operands;
  bool writesOut = false;
  for (const OpCall::Parameter &parameter : op.call.parameters)
    writesOut |= parameter.isKeywordOnly && parameter.isWritten;
  // The dtype of `out` says nothing of the one in which eager computes.
  DType type = op.resultType();
  if (writesOut || op.call.parameters.front().isWritten) {
    require(isFloat(op.call.commonType) || op.call.commonType == type, "it computes in two dtypes");
    type = op.call.commonType;
  }
  for (const OpCall::Parameter &parameter : op.call.parameters) {
    if (parameter.isKeywordOnly)
      require(parameter.isWritten, "the rule does not know this overload");
    else
      operands.push_back(op.operand(parameter.name, type));
  }
  require(operands.size() == (registered->hasTrait<OpTrait::OneOperand>() ? 1 : 2),
          "the rule does not know this overload");
  return apply(name, operands).to(type);
}

} // namespace

bool hasRule(StringRef name) { return name.consume_front("aten::") && rules().contains(name); }

bool isView(const OpCall &call) {
  if (!StringRef(call.name).starts_with("aten::"))
    return false;
  std::string name = functionalName(call);
  return name == "as_strided" || findViewRule(name);
}

std::vector<unsigned> importView(const OpCall &call, TensorTable &tensors, Emitter &emitter,
                                 function_ref<Expr(unsigned)> storageOffsetOf) {
  Op op(call, tensors, emitter);
  const OpCall::Parameter &first = call.parameters.front();
  require(first.argument.getIf<TensorRef>(), "it views a number");
  unsigned self = first.argument.getIf<TensorRef>()->id;
  if (first.isWritten && tensors[self].isBase && tensors.storageOf(self).input)
    throw Uncompilable("it changes the sizes or strides of an input");
  require(tensors.dtypeOf(self) != DType::Opaque, "generated code has no such dtype");

  Tensor parent = tensors[self];
  std::vector<View> views;
  if (const ViewRule *rule = findViewRule(functionalName(call))) {
    views = (*rule)(op, parent.layout);
  } else {
    Expr offset = parent.layout.offset;
    if (op.has("storage_offset"))
      offset += op.integer("storage_offset") - storageOffsetOf(self);
    parent = tensors.baseOf(self);
    views = {stridedView(op, parent.layout, offset)};
  }
  require(views.size() == call.results.size(), "the rule has the wrong number of results");
  std::vector<unsigned> results;
  for (auto [view, observed] : llvm::zip(views, call.results)) {
    Tensor tensor = tensors.viewOf(parent, view, observed);
    if (first.isWritten)
      tensors.replace(self, tensor);
    results.push_back(observed.isArgument ? self : tensors.add(tensor));
  }
  return results;
}

std::vector<unsigned> importByRule(const OpCall &call, TensorTable &tensors, Emitter &emitter) {
  Op op(call, tensors, emitter);
  SizeEnv &env = emitter.sizes;
  std::string name = functionalName(call);
  for (const ObservedTensor &observed : call.results) {
    require(!observed.aliases || observed.isArgument, "it returns a view");
    require(observed.dtype != DType::Opaque, "generated code has no such dtype");
    // `clone_preserve_strides` copies all of a view's storage.
    require(observed.isArgument || !observed.storageOffset, "its result has a storage offset");
  }
  // `out=` may have a wider dtype than the one that eager computes in, which rules cannot know.
  for (const OpCall::Parameter &parameter : call.parameters)
    if (parameter.isWritten && parameter.isKeywordOnly && op.isTensor(parameter.name))
      require(call.commonType == DType::Opaque || op.resultType() == call.commonType ||
                  op.resultType() == DType::Bool,
              "its `out` has another dtype than its operands");

  auto rule = rules().find(name);
  Results values = rule == rules().end() ? applySameAsAten(op, name) : rule->second(op);
  require(values.size() == call.results.size(), "the rule has the wrong number of results");
  for (auto [value, observed] : llvm::zip(values, call.results)) {
    auto isRight = [&](const Expr &size, int64_t now) { return env.hint(size) == now; };
    if (observed.isArgument)
      value = value.broadcastTo(tensors[*observed.aliases].layout.sizes);
    require(llvm::equal(value.sizes(), observed.sizes, isRight), "the rule gives other sizes");
    Exprs sizes;
    for (const Expr &size : value.sizes())
      sizes.push_back(env.asSize(size));
    value = value.to(observed.dtype).reindex(sizes, identityMap(sizes.size()));
    // Only a dense result is sure to keep its layout at other sizes.
    if (!observed.isArgument && !llvm::is_contained(observed.sizes, 0))
      require(isDense(env, {sizes, explainStrides(env, sizes, observed, false)}),
              "its result is not dense");
  }

  for (const auto &[id, value] : op.sideWrites)
    tensors.write(id, value);
  std::vector<unsigned> results;
  for (auto [value, observed] : llvm::zip(values, call.results)) {
    if (observed.isArgument) {
      tensors.write(*observed.aliases, value);
      results.push_back(*observed.aliases);
    } else {
      Layout layout{value.sizes(), explainStrides(env, value.sizes(), observed, false)};
      results.push_back(tensors.addBase(value.ir(), layout, false));
    }
  }
  return results;
}

} // namespace llvmjit::importer
