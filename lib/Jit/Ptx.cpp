// Links the kernels with libdevice, optimizes them, and runs LLVM's NVPTX back end.

#include "llvmjit/Jit/Ptx.h"

#include "Backend.h"
#include "Diagnostics.h"
#include "llvmjit/Conversion/Pipelines.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

// NVIDIA's math library, as bitcode. cmake/Core.cmake puts it where the compiler runs.
asm(".pushsection .rodata\n.balign 8\nllvmjitLibdeviceStart: .incbin \"libdevice.bc\"\n"
    "llvmjitLibdeviceEnd:\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const char llvmjitLibdeviceStart[], llvmjitLibdeviceEnd[];

using namespace llvm;

namespace llvmjit {
namespace {

constexpr unsigned oldestArchitecture = 80;

Expected<std::unique_ptr<TargetMachine>> makeMachine(StringRef architecture) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target *target = TargetRegistry::lookupTarget(triple, error);
  std::unique_ptr<MCSubtargetInfo> known(target->createMCSubtargetInfo(triple, "", ""));
  unsigned number = 0;
  if (!known->isCPUStringValid(architecture) ||
      architecture.drop_front(3).consumeInteger(10, number) || number < oldestArchitecture)
    return createStringError("expected an architecture from sm_80 on, found \"" + architecture +
                             "\"");
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return std::unique_ptr<TargetMachine>(
      target->createTargetMachine(triple, architecture, "", options, {}));
}

/// The math functions call libm for rare inputs. libdevice has the same functions, with a prefix.
Error linkLibdevice(Module &module) {
  for (Function &function : module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.getName().starts_with("__nv_"))
      function.setName("__nv_" + function.getName());
  StringRef bitcode(llvmjitLibdeviceStart, llvmjitLibdeviceEnd - llvmjitLibdeviceStart);
  auto library = getLazyBitcodeModule({bitcode, "libdevice"}, module.getContext());
  if (!library)
    return library.takeError();
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (Linker::linkModules(module, std::move(*library), Linker::LinkOnlyNeeded))
    return createStringError("cannot link libdevice");
  for (Function &function : module) {
    if (function.isDeclaration() || function.getCallingConv() == CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(GlobalValue::InternalLinkage);
    // There is a call for each lane, and it is seldom made.
    function.removeFnAttr(Attribute::AlwaysInline);
  }
  return Error::success();
}

void optimize(Module &module, TargetMachine &machine) {
  Analyses analyses(machine);
  analyses.builder.buildPerModuleDefaultPipeline(OptimizationLevel::O2)
      .run(module, analyses.modules);
}

void registerTranslations(mlir::DialectRegistry &registry) {
  mlir::registerGPUDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
}

Expected<std::string> translate(mlir::ModuleOp source, StringRef architecture) {
  auto kernels = source.getOps<mlir::gpu::GPUModuleOp>();
  if (!hasSingleElement(kernels))
    return createStringError("expected one gpu.module; run --linalg-to-nvvm first");
  Expected<std::unique_ptr<TargetMachine>> machine = makeMachine(architecture);
  if (!machine)
    return machine.takeError();
  LLVMContext context;
  std::unique_ptr<Module> module = mlir::translateModuleToLLVMIR(*kernels.begin(), context);
  if (!module)
    return createStringError(
        "expected only the LLVM and NVVM dialects; run --linalg-to-nvvm first");
  StripDebugInfo(*module);
  module->setTargetTriple((*machine)->getTargetTriple());
  module->setDataLayout((*machine)->createDataLayout());
  if (Error error = linkLibdevice(*module))
    return error;
  optimize(*module, **machine);
  return emit(*module, **machine, CodeGenFileType::AssemblyFile);
}

struct PrintPtx : mlir::PassWrapper<PrintPtx, mlir::OperationPass<mlir::ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintPtx)

  PrintPtx() = default;
  PrintPtx(const PrintPtx &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "print-ptx"; }
  StringRef getDescription() const override {
    return "Prints the kernels as PTX on standard output";
  }
  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registerTranslations(registry);
  }

  void runOnOperation() override {
    Expected<std::string> ptx = translate(getOperation(), architecture);
    if (ptx) {
      outs() << *ptx;
      return;
    }
    mlir::emitError(getOperation().getLoc(), toString(ptx.takeError()));
    signalPassFailure();
  }

  Option<std::string> architecture{*this, "arch", cl::desc("The GPU's architecture"),
                                   cl::init("sm_90")};
};

} // namespace

std::unique_ptr<mlir::Pass> createPrintPtx() { return std::make_unique<PrintPtx>(); }

std::string generatePtx(const std::string &source, const std::string &architecture) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  registerTranslations(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  Diagnostics diagnostics(&context);
  mlir::PassManager passes(&context);
  buildTraceToGpuLinalg(passes);
  buildLinalgToNVVM(passes);
  passes.enableVerifier(verifiesEachPass());
  auto module = mlir::parseSourceString<mlir::ModuleOp>(source, mlir::ParserConfig(&context));
  Expected<std::string> ptx = module && succeeded(passes.run(*module))
                                  ? translate(*module, architecture)
                                  : diagnostics.takeError();
  if (!ptx)
    throw std::runtime_error(toString(ptx.takeError()));
  return *ptx;
}

} // namespace llvmjit
