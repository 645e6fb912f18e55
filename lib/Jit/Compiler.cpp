// Compiles a graph as separate units: its own function, and each distinct kernel.
//
// A unit's key covers all that its code depends on: its text, the target and this very library.
// It is looked for among the code in use, then on disk. The rest are compiled on several threads.

#include "llvmjit/Jit/Compiler.h"

#include "CodeGenerator.h"
#include "Diagnostics.h"
#include "Linker.h"
#include "llvmjit/Conversion/GraphLayout.h"
#include "llvmjit/Conversion/Pipelines.h"
#include "llvmjit/Jit/DiskCache.h"
#include "llvmjit/Jit/Target.h"
#include "llvmjit/Support/Log.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Threading.h"

#include <atomic>
#include <chrono>
#include <future>

// The bounds of the note that holds the linker's hash of this binary; see cmake/BuildId.ld.
extern "C" const char llvmjitBuildIdStart[], llvmjitBuildIdEnd[];

using namespace mlir;

namespace llvmjit {
namespace {

constexpr unsigned maxThreads = 8;

struct Unit {
  std::string name, source, key;
  std::optional<std::string> object = std::nullopt;
  std::string error = {};
  Code code = nullptr;
};

Unit makeUnit(Operation *function) {
  Unit unit{SymbolTable::getSymbolName(function).str(), "", ""};
  SymbolTable::setSymbolName(function, entryName);
  llvm::raw_string_ostream out(unit.source);
  function->print(out, OpPrintingFlags().useLocalScope().assumeVerified());
  const Target &target = Target::host();
  llvm::BLAKE3 hash;
  hash.update(StringRef(llvmjitBuildIdStart, llvmjitBuildIdEnd - llvmjitBuildIdStart));
  hash.update(llvm::join_items('\n', target.triple, target.cpu, target.features, unit.source));
  unit.key = llvm::toHex(hash.final(), /*LowerCase=*/true);
  return unit;
}

/// The start of the names of this graph's dumps, or nothing if none are wanted.
std::string makeDumpPath() {
  StringRef folder = std::getenv("LLVMJIT_DUMP_DIR");
  if (folder.empty())
    return "";
  static std::atomic<unsigned> graphs;
  // If this fails, so does each dump, which then says why.
  std::ignore = llvm::sys::fs::create_directories(folder);
  return llvm::formatv("{0}/{1}-graph{2}", folder, llvm::sys::Process::getProcessId(), graphs++);
}

void dumpStage(const std::string &path, StringRef stage, ModuleOp module) {
  if (!path.empty())
    dump(path + "." + stage + ".mlir",
         [&](raw_ostream &out) { module.print(out, OpPrintingFlags().enableDebugInfo()); });
}

void compileAll(ArrayRef<Unit *> units, const DiskCache &cache, const std::string &dumpPath) {
  initializeNativeTarget();
  std::atomic<size_t> next = 0;
  auto work = [&] {
    CodeGenerator generator;
    for (size_t i = next++; i < units.size(); i = next++) {
      Unit &unit = *units[i];
      auto object = generator.compile(unit.source, dumpPath.empty() ? "" : dumpPath + "." + unit.name);
      if (object)
        cache.store(unit.key, unit.object.emplace(std::move(*object)));
      else
        unit.error = toString(object.takeError());
    }
  };
  // No thread outlives the call, so the process can fork afterwards.
  size_t threads = std::min<size_t>({units.size(), maxThreads,
                                     llvm::hardware_concurrency().compute_thread_count()});
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads)
    helpers.push_back(std::async(work));
  work();
  for (std::future<void> &helper : helpers)
    helper.get();
  cache.prune();
}

} // namespace

llvm::Expected<std::shared_ptr<const CompiledGraph>> compileGraph(ModuleOp module) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
  std::string dumpPath = makeDumpPath();
  dumpStage(dumpPath, "trace", module);
  Diagnostics diagnostics(module.getContext());
  PassManager passes(module.getContext());
  buildTraceToLinalg(passes);
  passes.enableVerifier(verifiesEachPass());
  if (failed(verify(module)) || failed(passes.run(module)))
    return diagnostics.takeError();
  dumpStage(dumpPath, "linalg", module);

  auto graph = *module.getOps<trace::GraphOp>().begin();
  GraphLayout layout(graph);
  SymbolTable symbols(module);
  std::vector<Unit> units = {makeUnit(graph)};
  for (StringAttr name : layout.kernels.keys())
    units.push_back(makeUnit(symbols.lookup(name)));
  Clock::time_point lowered = Clock::now();

  DiskCache cache = DiskCache::fromEnvironment();
  SmallVector<Unit *> missing;
  size_t loaded = 0;
  for (Unit &unit : units) {
    if (dumpPath.empty() && !(unit.code = findLinked(unit.key)))
      unit.object = cache.load(unit.key);
    loaded += unit.object.has_value();
    if (!unit.code && !unit.object)
      missing.push_back(&unit);
  }
  llvm::stable_sort(missing, [](Unit *a, Unit *b) { return a->source.size() > b->source.size(); });
  if (!missing.empty())
    compileAll(missing, cache, dumpPath);

  auto compiled = std::make_shared<CompiledGraph>();
  for (Unit &unit : units) {
    if (!unit.code && !unit.object)
      return llvm::createStringError(unit.name + ": " + unit.error);
    if (!unit.code)
      if (llvm::Error error = link(unit.key, *unit.object).moveInto(unit.code))
        return error;
    void *address = const_cast<void *>(unit.code.get());
    if (compiled->code.empty())
      compiled->function = reinterpret_cast<GraphFunction>(address);
    else
      compiled->kernels.push_back(reinterpret_cast<KernelFunction>(address));
    compiled->code.push_back(unit.code);
  }
  compiled->plan = std::move(layout.plan);
  compiled->isCacheHit = missing.empty() && loaded;
  auto milliseconds = [](auto time) { return std::chrono::duration<double, std::milli>(time).count(); };
  log(LogTopic::Compile,
      llvm::formatv("{0} kernels and {1} library calls; passes {2:f1} ms, code {3:f1} ms "
                    "({4} functions compiled, {5} from disk)",
                    compiled->kernels.size(), compiled->plan.calls.size(),
                    milliseconds(lowered - start), milliseconds(Clock::now() - lowered),
                    missing.size(), loaded)
          .str());
  return compiled;
}

} // namespace llvmjit
