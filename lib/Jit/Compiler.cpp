// Compiles a graph as separate units: its own function, and each distinct kernel.
//
// A unit's key covers all that its code depends on: its text, the target and this very library.
// It is looked for among the code in use, then on disk. The rest are compiled on several threads.

#include "llvmjit/Jit/Compiler.h"

#include "CodeGenerator.h"
#include "Diagnostics.h"
#include "Dumps.h"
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
#include "llvm/Support/FormatVariadic.h"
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
  Unit unit{"frame", "", ""};
  if (!isa<ModuleOp>(function)) {
    unit.name = SymbolTable::getSymbolName(function).str();
    SymbolTable::setSymbolName(function, entryName);
  }
  llvm::raw_string_ostream out(unit.source);
  function->print(out, OpPrintingFlags().useLocalScope().assumeVerified());
  const Target &target = Target::host();
  llvm::BLAKE3 hash;
  hash.update(StringRef(llvmjitBuildIdStart, llvmjitBuildIdEnd - llvmjitBuildIdStart));
  hash.update(llvm::join_items('\n', target.triple, target.cpu, target.features, unit.source));
  unit.key = llvm::toHex(hash.final(), /*LowerCase=*/true);
  return unit;
}

void dumpModule(Dumps &dumps, const std::string &stage, ModuleOp module) {
  dumps.add(stage, stage + ".mlir", [&](raw_ostream &out) {
    module.print(out, OpPrintingFlags().enableDebugInfo().useLocalScope());
  });
}

void compileAll(ArrayRef<Unit *> units, const DiskCache &cache, Dumps &dumps) {
  initializeNativeTarget();
  std::atomic<size_t> next = 0;
  auto work = [&] {
    CodeGenerator generator;
    for (size_t i = next++; i < units.size(); i = next++) {
      Unit &unit = *units[i];
      auto object = generator.compile(unit.source, unit.name, dumps);
      if (object)
        cache.store(unit.key, unit.object.emplace(std::move(*object)));
      else
        unit.error = toString(object.takeError());
    }
  };
  // No thread outlives the call, so the process can fork afterwards.
  size_t threads = std::min<size_t>(
      {units.size(), maxThreads, llvm::hardware_concurrency().compute_thread_count()});
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads)
    helpers.push_back(std::async(work));
  work();
  for (std::future<void> &helper : helpers)
    helper.get();
  cache.prune();
}

struct Provenance {
  size_t compiled = 0, loaded = 0;
};

/// Gives each unit its code.
llvm::Expected<Provenance> materialize(MutableArrayRef<Unit> units, Dumps &dumps) {
  DiskCache cache = DiskCache::fromEnvironment();
  SmallVector<Unit *> missing;
  size_t loaded = 0;
  for (Unit &unit : units) {
    if (!dumps.isWanted() && !(unit.code = findLinked(unit.key)))
      unit.object = cache.load(unit.key);
    loaded += unit.object.has_value();
    if (!unit.code && !unit.object)
      missing.push_back(&unit);
  }
  llvm::stable_sort(missing, [](Unit *a, Unit *b) { return a->source.size() > b->source.size(); });
  if (!missing.empty())
    compileAll(missing, cache, dumps);
  for (Unit &unit : units) {
    if (!unit.code && !unit.object)
      return llvm::createStringError(unit.name + ": " + unit.error);
    if (!unit.code)
      if (llvm::Error error = link(unit.key, *unit.object).moveInto(unit.code))
        return error;
  }
  return Provenance{missing.size(), loaded};
}

struct Linked {
  Operation *function;
  Code code;
};

std::shared_ptr<CompiledGraph> assemble(StringRef name, const llvm::StringMap<Linked> &linked) {
  auto graph = cast<trace::GraphOp>(linked.at(name).function);
  auto compiled = std::make_shared<CompiledGraph>();
  auto addressOf = [&](StringRef function) {
    return const_cast<void *>(compiled->code.emplace_back(linked.at(function).code).get());
  };
  GraphLayout layout(graph);
  compiled->plan = std::move(layout.plan);
  compiled->function = reinterpret_cast<GraphFunction>(addressOf(name));
  for (StringAttr kernel : layout.kernels.keys())
    compiled->kernels.push_back(reinterpret_cast<KernelFunction>(addressOf(kernel)));
  if (std::optional<StringRef> folder = graph.getFolder()) {
    compiled->folder = assemble(*folder, linked);
    compiled->frozen.assign(graph.getFrozen().begin(), graph.getFrozen().end());
    compiled->plan.isBrief = false;
  }
  return compiled;
}

class Stopwatch {
public:
  /// Milliseconds since the last call.
  double lap() {
    Clock::time_point before = std::exchange(last, Clock::now());
    return std::chrono::duration<double, std::milli>(last - before).count();
  }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last = Clock::now();
};

} // namespace

llvm::Expected<std::shared_ptr<const CompiledGraph>> compileGraph(ModuleOp module,
                                                                  Listings *listings) {
  Stopwatch stopwatch;
  Dumps dumps("graph", listings);
  dumpModule(dumps, "trace", module);
  Diagnostics diagnostics(module.getContext());
  PassManager passes(module.getContext());
  buildTraceToLinalg(passes);
  passes.enableVerifier(verifiesEachPass());
  if (failed(verify(module)) || failed(passes.run(module)))
    return diagnostics.takeError();
  dumpModule(dumps, "linalg", module);

  std::vector<Unit> units;
  for (Operation &function : *module.getBody())
    units.push_back(makeUnit(&function));
  double passTime = stopwatch.lap();
  llvm::Expected<Provenance> provenance = materialize(units, dumps);
  if (!provenance)
    return provenance.takeError();

  llvm::StringMap<Linked> linked;
  for (auto [function, unit] : llvm::zip(*module.getBody(), units))
    linked[unit.name] = {&function, unit.code};
  std::shared_ptr<CompiledGraph> compiled = assemble(units.front().name, linked);
  compiled->isCacheHit = !provenance->compiled && provenance->loaded;
  log(LogTopic::Compile,
      llvm::formatv("{0} kernels and {1} library calls; passes {2:f1} ms, code {3:f1} ms "
                    "({4} functions compiled, {5} from disk)",
                    compiled->kernels.size(), compiled->plan.calls.size(), passTime,
                    stopwatch.lap(), provenance->compiled, provenance->loaded)
          .str());
  return compiled;
}

llvm::Expected<std::shared_ptr<const void>> compileFrames(ModuleOp module, Listings *listings) {
  Stopwatch stopwatch;
  Dumps dumps("frame", listings);
  dumpModule(dumps, "trace", module);
  Unit unit = makeUnit(module);
  llvm::Expected<Provenance> provenance = materialize(unit, dumps);
  if (!provenance)
    return provenance.takeError();
  log(LogTopic::Compile, llvm::formatv("guards and exit in {0} functions; code {1:f1} ms{2}",
                                       module.getBody()->getOperations().size(), stopwatch.lap(),
                                       provenance->compiled ? "" : " (cached)")
                             .str());
  return unit.code;
}

} // namespace llvmjit
