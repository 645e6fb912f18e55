// Where the text of each stage goes: to LLVMJIT_DUMP_DIR, to the caller, to both, or nowhere.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/raw_ostream.h"

#include <mutex>

namespace llvmjit {

class Dumps {
public:
  /// `kind` goes into the names of the files.
  Dumps(llvm::StringRef kind, Listings *listings);

  bool isWanted() const { return listings || !path.empty(); }

  /// Safe to call from many threads. A file that cannot be written is reported, and nothing more.
  void add(const std::string &stage, const llvm::Twine &fileSuffix,
           llvm::function_ref<void(llvm::raw_ostream &)> print);

private:
  Listings *listings;
  std::string path;
  std::mutex mutex;
};

} // namespace llvmjit
