// MLIR's last passes, a short LLVM pipeline, and the back end.

#include "CodeGenerator.h"

#include "Backend.h"
#include "Diagnostics.h"
#include "Dumps.h"
#include "llvmjit/Conversion/Pipelines.h"
#include "llvmjit/Jit/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LowerExpectIntrinsic.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

namespace llvmjit {
namespace {

mlir::DialectRegistry makeRegistry() {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  return registry;
}

Expected<std::unique_ptr<TargetMachine>> makeMachine(CodeGenOptLevel level) {
  const Target &host = Target::host();
  Triple triple(host.triple);
  std::string error;
  const llvm::Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return createStringError(error);
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, host.cpu, host.features, options, Reloc::PIC_, CodeModel::Small, level, true));
}

// The loops arrive vectorized, unrolled and hoisted, so only local clean-up is left.
void optimize(Module &module, TargetMachine &machine) {
  Analyses analyses(machine);
  FunctionPassManager passes;
  passes.addPass(LowerExpectIntrinsicPass());
  passes.addPass(EarlyCSEPass());
  passes.addPass(InstCombinePass());
  passes.addPass(SimplifyCFGPass());
  passes.run(*module.getFunction(entryName), analyses.functions);
}

} // namespace

struct CodeGenerator::Impl {
  mlir::MLIRContext context{makeRegistry(), mlir::MLIRContext::Threading::DISABLED};
  mlir::PassManager passes{&context};
  /// Graphs and frames are long runs of calls and tests, on which optimization would only spend
  /// time.
  std::unique_ptr<TargetMachine> forGraphs, forKernels;
};

CodeGenerator::CodeGenerator() : impl(std::make_unique<Impl>()) {
  buildLinalgToLLVM(impl->passes);
  impl->passes.enableVerifier(verifiesEachPass());
}

CodeGenerator::~CodeGenerator() = default;

Expected<std::string> CodeGenerator::compile(StringRef source, StringRef name, Dumps &dumps) {
  Diagnostics diagnostics(&impl->context);
  auto ir = mlir::parseSourceString<mlir::ModuleOp>(source, mlir::ParserConfig(&impl->context));
  if (!ir || failed(impl->passes.run(*ir)))
    return diagnostics.takeError();
  LLVMContext context;
  std::unique_ptr<Module> module = mlir::translateModuleToLLVMIR(*ir, context);
  if (!module)
    return diagnostics.takeError();

  Function &function = *module->getFunction(entryName);
  bool isKernel = function.getReturnType()->isVoidTy();
  std::unique_ptr<TargetMachine> &machine = isKernel ? impl->forKernels : impl->forGraphs;
  if (!machine)
    if (Error error = makeMachine(isKernel ? CodeGenOptLevel::Default : CodeGenOptLevel::None)
                          .moveInto(machine))
      return error;
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  for (Function &defined : *module) {
    defined.setDoesNotThrow();
    if (!defined.isDeclaration() && &defined != &function)
      defined.setLinkage(GlobalValue::InternalLinkage);
  }
  if (isKernel)
    optimize(*module, *machine);
  dumps.add("llvm", name + ".ll", [&](raw_ostream &out) { out << *module; });
  dumps.add("asm", name + ".s", [&](raw_ostream &out) {
    out << emit(*CloneModule(*module), *machine, CodeGenFileType::AssemblyFile);
  });
  return emit(*module, *machine, CodeGenFileType::ObjectFile);
}

} // namespace llvmjit
