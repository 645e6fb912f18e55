// The graph under construction, and the Python numbers in it.

#include "llvmjit/Import/GraphBuilder.h"

#include "Joint.h"
#include "LibraryCall.h"
#include "OpImport.h"
#include "ScalarChecks.h"
#include "Strides.h"
#include "Trace/Trace.h"
#include "llvmjit/Jit/Compiler.h"
#include "llvmjit/Support/Log.h"

#include "mlir/IR/BuiltinOps.h"

#include <cmath>

using namespace mlir;
using namespace llvmjit::importer;

namespace llvmjit {

struct GraphBuilder::Impl {
  Impl() {
    context.loadDialect<trace::TraceDialect>();
    module = ModuleOp::create(emitter.loc);
    emitter.builder.setInsertionPointToEnd(module->getBody());
    body =
        &trace::GraphOp::create(emitter.builder, emitter.loc, "graph", ArrayRef<int32_t>(), nullptr)
             .getRegion()
             .emplaceBlock();
    emitter.builder.setInsertionPointToEnd(body);
  }

  /// Nothing can be undone after a visible call, so nothing that might fail may follow it.
  void requireOpen() const {
    if (hasVisibleCall)
      throw Uncompilable("it goes on after an operator with side effects");
  }

  void emitGuard(const Condition &condition) {
    needsLateGuard |= hasVisibleCall;
    trace::GuardOp::create(emitter.builder, emitter.loc, static_cast<trace::Test>(condition.kind),
                           condition.expr);
  }

  void guard(const Val &condition) {
    requireOpen();
    trace::AssertOp::create(emitter.builder, emitter.loc, condition.ir(), /*guard=*/true);
  }

  Val toValue(const Argument &number, DType type) {
    if (const auto *computed = number.getIf<FloatRef>())
      return tensors.read(computed->id).to(type);
    if (const auto *real = number.getIf<double>())
      return emitter.constant(*real, type);
    const auto *truth = number.getIf<bool>();
    return emitter.integer(truth ? Expr(*truth) : std::get<Expr>(number.value), type);
  }

  Expr bind(const Val &value, int64_t observed) {
    Expr symbol = env.addInteger(observed);
    trace::BindOp::create(emitter.builder, emitter.loc, value.to(DType::I64).ir(), symbol);
    return symbol;
  }

  unsigned addScalar(const Val &value) { return tensors.addBase(value.ir(), {}, false); }

  trace::ReturnOp emitReturn(Argument::List values) {
    SmallVector<Value> operands;
    referToOperands(values, tensors, operands, [&](unsigned id) { return tensors.place(id); });
    return trace::ReturnOp::create(emitter.builder, emitter.loc, operands, values);
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  SizeEnv env{[this](const Condition &condition) { emitGuard(condition); }};
  Emitter emitter{&context, env};
  TensorTable tensors{emitter};
  OwningOpRef<ModuleOp> module;
  Block *body = nullptr;
  Options options;
  std::vector<std::pair<unsigned, int64_t>> pinnedOffsets;
  SmallVector<int32_t> frozen;
  bool hasVisibleCall = false, needsLateGuard = false;
  Joint joint;
};

GraphBuilder::GraphBuilder(Options options) : impl(std::make_shared<Impl>()) {
  impl->options = options;
}
GraphBuilder::~GraphBuilder() = default;

SizeEnv &GraphBuilder::sizes() { return impl->env; }

void GraphBuilder::setLocation(std::string_view file, unsigned line) {
  impl->emitter.loc = FileLineColLoc::get(&impl->context, file, line, 0);
}

unsigned GraphBuilder::addInput(const ObservedTensor &observed, const Exprs &sizes,
                                bool stridesVary) {
  unsigned id =
      addInput(observed.dtype, {sizes, explainStrides(impl->env, sizes, observed, stridesVary)});
  impl->tensors.storageOf(id).startsAt = observed.storageOffset;
  return id;
}

unsigned GraphBuilder::addInput(DType dtype, const Layout &layout) {
  auto type = trace::TensorType::get(layout.sizes, trace::toElementType(&impl->context, dtype));
  BlockArgument argument = impl->body->addArgument(type.placed(layout.strides), impl->emitter.loc);
  unsigned id = impl->tensors.addBase(argument, layout, true);
  impl->tensors.storageOf(id).input = argument.getArgNumber();
  return id;
}

unsigned GraphBuilder::addSnapshot(unsigned tensor) { return impl->tensors.addSnapshot(tensor); }

void GraphBuilder::markWeight(unsigned tensor) {
  if (impl->options.freezes)
    impl->frozen.push_back(int32_t(*inputOf(tensor)));
}

unsigned GraphBuilder::addNumber(const Argument &number, DType dtype) {
  return impl->addScalar(impl->toValue(number, dtype));
}

std::optional<std::vector<unsigned>> GraphBuilder::addOp(const OpCall &call, bool byRuleOnly) {
  impl->requireOpen();
  TensorTable &tensors = impl->tensors;
  Checkpoint start = checkpoint();
  try {
    if (isView(call))
      return importView(call, tensors, impl->emitter,
                        [&](unsigned id) { return storageOffsetOf(id); });
    require(impl->options.appliesRules, "the backend is \"eager\"");
    return importByRule(call, tensors, impl->emitter);
  } catch (const Declined &declined) {
    if (isView(call) && call.parameters.front().isWritten)
      throw Uncompilable(call.name + ": " + declined.reason);
    rollBack(start);
    if (byRuleOnly)
      return std::nullopt;
    log(LogTopic::Library, call.name + " is called in LibTorch: " + declined.reason);
  }
  importer::Op op(call, tensors, impl->emitter);
  std::vector<unsigned> results = emitLibraryCall(op, tensors, impl->options.rerunsOnError);
  impl->hasVisibleCall = call.hasEffects;
  return results;
}

bool GraphBuilder::isView(const OpCall &call) { return importer::isView(call); }

bool GraphBuilder::hasRule(const std::string &name) { return importer::hasRule(name); }

Argument GraphBuilder::readItem(unsigned tensor, const Argument &observed) {
  impl->requireOpen();
  if (impl->tensors.dtypeOf(tensor) == DType::Opaque)
    throw Uncompilable("it reads a number of a dtype that generated code does not have");
  Val value = impl->tensors.read(tensor);
  value = value.reindex({}, Exprs(value.rank()));
  if (const auto *truth = observed.getIf<bool>()) {
    impl->guard(*truth ? value : ~value);
    return observed;
  }
  if (const auto *integer = observed.getIf<Expr>())
    return {impl->bind(value, integer->constantTerm())};
  return {FloatRef{impl->addScalar(value.to(DType::F64))}};
}

FloatRef GraphBuilder::computeFloat(std::string_view op, const Argument::List &operands) {
  SmallVector<Operand> values;
  for (const Argument &operand : operands)
    values.push_back(impl->toValue(operand, DType::F64));
  return {impl->addScalar(importer::apply(op, values))};
}

void GraphBuilder::guardFloats(std::string_view predicate, const Argument &a, const Argument &b,
                               bool outcome) {
  Val holds = compare(predicate, impl->toValue(a, DType::F64), impl->toValue(b, DType::F64));
  impl->guard(outcome ? holds : ~holds);
}

void GraphBuilder::pinFloat(FloatRef number, double value) {
  Val x = impl->tensors.read(number.id);
  if (std::isnan(value))
    impl->guard(x != x);
  else
    impl->guard((x == value) & (apply("copysign", {1.0, x}) == std::copysign(1.0, value)));
}

Expr GraphBuilder::truncateFloat(FloatRef number, int64_t observed) {
  Val x = impl->tensors.read(number.id);
  impl->guard(apply("abs", {x}) < 0x1p62);
  return impl->bind(x, observed);
}

const Layout &GraphBuilder::layoutOf(unsigned tensor) const { return impl->tensors[tensor].layout; }

Expr GraphBuilder::storageOffsetOf(unsigned tensor) {
  const Storage &storage = impl->tensors.storageOf(tensor);
  if (storage.input)
    impl->pinnedOffsets.emplace_back(*storage.input, storage.startsAt);
  return layoutOf(tensor).offset + storage.startsAt;
}

const std::vector<std::pair<unsigned, int64_t>> &GraphBuilder::pinnedOffsets() const {
  return impl->pinnedOffsets;
}

std::vector<unsigned> GraphBuilder::writtenInputs() const { return impl->tensors.writtenInputs(); }

std::optional<unsigned> GraphBuilder::inputOf(unsigned tensor) const {
  return impl->tensors.storageOf(tensor).input;
}

unsigned GraphBuilder::storageOf(unsigned tensor) const { return impl->tensors[tensor].storage; }

GraphBuilder::Checkpoint GraphBuilder::checkpoint() const {
  return {impl->body->empty() ? nullptr : &impl->body->back(), impl->env.guardCount(),
          impl->tensors.storageCount(), impl->tensors.writeCount(), impl->env.pinCount()};
}

bool GraphBuilder::rollBack(const Checkpoint &checkpoint) {
  if (impl->hasVisibleCall || impl->tensors.wroteOlder(checkpoint.storages, checkpoint.writes))
    return false;
  SmallPtrSet<Operation *, 16> erased;
  for (Operation &op : llvm::reverse(*impl->body)) {
    if (&op == checkpoint.lastOp)
      break;
    erased.insert(&op);
  }
  if (llvm::any_of(erased, llvm::IsaPred<trace::MaterializeOp>))
    impl->tensors.forget(erased, checkpoint.storages);
  for (size_t i = 0; i < erased.size(); ++i)
    impl->body->back().erase();
  impl->env.dropGuards(checkpoint.guards, checkpoint.pins);
  return true;
}

std::shared_ptr<const CompiledGraph> GraphBuilder::compile(const Argument::List &results,
                                                           Listings *listings) {
  if (impl->needsLateGuard)
    throw Uncompilable("it depends on the sizes that an operator with side effects returns");
  impl->emitReturn(results);
  hoistScalarChecks(*impl->body);
  for (unsigned input : writtenInputs())
    llvm::erase(impl->frozen, int32_t(input));
  if (!impl->frozen.empty())
    cast<trace::GraphOp>(impl->body->getParentOp()).setFrozen(impl->frozen);
  auto compiled = compileGraph(*impl->module, listings);
  if (!compiled)
    throw std::runtime_error(toString(compiled.takeError()));
  return *compiled;
}

void GraphBuilder::endForward(const Argument::List &results) {
  impl->requireOpen();
  impl->joint.forwardEnd = impl->emitReturn(results);
  impl->joint.inputCount = impl->body->getNumArguments();
  impl->joint.symbolCount = impl->env.symbolCount();
}

unsigned GraphBuilder::markCut(unsigned gradient, unsigned output) {
  if (impl->tensors.dtypeOf(gradient) == DType::Opaque)
    throw Uncompilable("one result is computed from another of a dtype that generated code lacks");
  unsigned marked = addSnapshot(gradient);
  Storage &storage = impl->tensors.storageOf(marked);
  OpBuilder &builder = impl->emitter.builder;
  auto copy = trace::CopyOp::create(builder, impl->emitter.loc,
                                    trace::typeOf(storage.value).unplaced(), storage.value);
  copy->setAttr(cutAttribute, builder.getI64IntegerAttr(output));
  storage = {copy, storage.layout};
  return marked;
}

void GraphBuilder::storeResult(unsigned tensor) { impl->tensors.place(tensor); }

std::unique_ptr<JointGraph> GraphBuilder::split(const JointGraph::Roles &roles,
                                                const Checkpoint &forwardEnd) {
  TensorTable &tensors = impl->tensors;
  Joint joint = impl->joint;
  if (tensors.wroteOlder(forwardEnd.storages, forwardEnd.writes) ||
      llvm::any_of(writtenInputs(), [&](unsigned input) { return input >= joint.inputCount; }))
    throw Uncompilable("a gradient formula writes to a tensor that it did not make");
  auto memoryOf = [&](unsigned id) { return tensors.storageOf(id).placed; };
  joint.owner = impl;
  joint.outputs = llvm::map_to_vector(roles.outputs, memoryOf);
  joint.tangents = llvm::map_to_vector(roles.tangents, memoryOf);
  for (std::optional<unsigned> id : roles.unpacked)
    joint.unpacked.push_back(id ? memoryOf(*id) : Value());
  joint.savedByEager.insert_range(llvm::map_range(roles.savedByEager, memoryOf));
  Argument::List gradients;
  for (unsigned id : roles.gradients)
    gradients.push_back({TensorRef{id}});
  joint.backwardEnd = impl->emitReturn(gradients);
  return splitJoint(std::move(joint));
}

} // namespace llvmjit
