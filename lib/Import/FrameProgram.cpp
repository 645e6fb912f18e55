// Turns a frame program into trace ops, and compiles those.

#include "llvmjit/Import/FrameProgram.h"

#include "Trace/Trace.h"
#include "llvmjit/Jit/Compiler.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

static std::string nameOf(const FrameProgram &program, size_t function) {
  return function + 1 == program.size() ? "entry" : "guards_" + std::to_string(function);
}

static Value build(OpBuilder &builder, const FrameProgram &program, const FrameStep &step,
                   ValueRange operands) {
  using Kind = FrameStep::Kind;
  Location loc = builder.getUnknownLoc();
  Type word = builder.getType<WordType>();
  switch (step.kind) {
  case Kind::Field:
  case Kind::NarrowField:
    return FieldOp::create(builder, loc, word, operands[0], step.label, step.number,
                           step.kind == Kind::NarrowField);
  case Kind::Slot:
    return SlotOp::create(builder, loc, word, step.number, step.label);
  case Kind::Invoke:
    return InvokeOp::create(builder, loc, word, step.label, step.number, operands);
  case Kind::Effect:
    return EffectOp::create(builder, loc, word, step.label, step.number, operands);
  case Kind::Keep:
    KeepOp::create(builder, loc, operands[0], step.number);
    break;
  case Kind::ExpectSame:
  case Kind::ExpectDifferent:
    ExpectOp::create(builder, loc, operands[0], operands.size() > 1 ? operands[1] : Value(),
                     step.kind == Kind::ExpectDifferent, step.number, step.label);
    break;
  case Kind::UnlessCached:
    builder.setInsertionPointToEnd(
        &UnlessCachedOp::create(builder, loc, operands[0], step.number).getRegion().emplaceBlock());
    break;
  case Kind::EndCached:
    builder.setInsertionPointAfter(builder.getBlock()->getParentOp());
    break;
  case Kind::Inspect:
    InspectOp::create(builder, loc, nameOf(program, step.callee), operands[0], step.number);
    break;
  case Kind::Exit:
    ExitOp::create(builder, loc, step.label, step.number, operands);
    break;
  }
  return {};
}

CompiledFrame compileFrame(const FrameProgram &program, Listings *listings) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<TraceDialect>();
  OpBuilder builder(&context);
  Location loc = builder.getUnknownLoc();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  for (auto [number, steps] : llvm::enumerate(program)) {
    builder.setInsertionPointToEnd(module->getBody());
    Block &body = FrameOp::create(builder, loc, nameOf(program, number)).getRegion().emplaceBlock();
    builder.setInsertionPointToEnd(&body);
    SmallVector<Value> values = {body.addArgument(builder.getType<WordType>(), loc)};
    for (const FrameStep &step : steps)
      values.push_back(build(
          builder, program, step,
          llvm::map_to_vector(step.operands, [&](unsigned operand) { return values[operand]; })));
  }
  llvm::Expected<std::shared_ptr<const void>> code = compileFrames(*module, listings);
  if (!code)
    throw std::runtime_error(toString(code.takeError()));
  return {reinterpret_cast<FrameFunction>(const_cast<void *>(code->get())), *code};
}

} // namespace llvmjit
