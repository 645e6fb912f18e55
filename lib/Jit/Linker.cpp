// One ORC session for the process, with a JITDylib for each object so that each can go alone.

#include "Linker.h"

#include "CodeGenerator.h"

#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h"
#include "llvm/ExecutionEngine/Orc/TaskDispatch.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;
using namespace llvm::orc;

namespace llvmjit {
namespace {

struct Linker {
  /// Never destroyed: graphs may be freed after the process has begun to exit.
  static Linker &get() {
    static auto *linker = new Linker;
    return *linker;
  }

  Linker()
      : session(cantFail(SelfExecutorProcessControl::Create(
            nullptr, std::make_unique<InPlaceTaskDispatcher>()))),
        layer(session), process(session.createBareJITDylib("process")) {
    // Generated code calls nothing but libm and the C library.
    process.addGenerator(cantFail(DynamicLibrarySearchGenerator::Load("libm.so.6", '\0')));
  }

  std::recursive_mutex mutex;
  ExecutionSession session;
  ObjectLinkingLayer layer;
  JITDylib &process;
  StringMap<std::weak_ptr<const void>> linked;
  uint64_t libraries = 0;
};

} // namespace

void initializeNativeTarget() {
  static std::once_flag once;
  std::call_once(once, [] {
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
  });
}

Code findLinked(StringRef key) {
  Linker &linker = Linker::get();
  std::lock_guard lock(linker.mutex);
  return linker.linked.lookup(key).lock();
}

Expected<Code> link(StringRef key, StringRef object) {
  Linker &linker = Linker::get();
  std::lock_guard lock(linker.mutex);
  JITDylib &library = linker.session.createBareJITDylib(std::to_string(linker.libraries++));
  library.addToLinkOrder(linker.process);
  auto unlink = [&linker, &library, name = key.str()](const void *) {
    std::lock_guard relock(linker.mutex);
    if (linker.linked.lookup(name).expired())
      linker.linked.erase(name);
    consumeError(linker.session.removeJITDylib(library));
  };
  Error error = linker.layer.add(library, MemoryBuffer::getMemBufferCopy(object));
  Expected<ExecutorSymbolDef> entry =
      error ? std::move(error) : linker.session.lookup({&library}, entryName);
  if (!entry) {
    unlink(nullptr);
    return entry.takeError();
  }
  Code code(entry->getAddress().toPtr<const void *>(), unlink);
  linker.linked[key] = code;
  return code;
}

} // namespace llvmjit
