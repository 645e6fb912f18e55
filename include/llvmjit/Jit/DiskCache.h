// Object code kept on disk between processes.
//
// The cache is only ever a shortcut: no operation reports failure, and whatever goes wrong with the
// folder or an entry costs a recompile.

#ifndef LLVMJIT_JIT_DISKCACHE_H
#define LLVMJIT_JIT_DISKCACHE_H

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace llvmjit {

/// A folder of objects, keyed by hex digest. Any number of threads and processes may use one folder
/// at once. Entries get executed, so a folder or an entry that another user owns or may write is
/// ignored. Other files in the folder are left alone.
class DiskCache {
public:
  /// The cache in `LLVMJIT_CACHE_DIR`, or else in `llvmjit` under the XDG cache folder, limited to
  /// `LLVMJIT_CACHE_SIZE_MB` (default 1024). Nothing is created before the first `store`.
  static DiskCache fromEnvironment();

  /// Returns exactly the bytes stored under `key`, or nothing. A hit counts as a use for `prune`.
  std::optional<std::string> load(llvm::StringRef key) const;

  /// Replaces the entry for `key` atomically. A failure leaves the old entry and no other file.
  void store(llvm::StringRef key, llvm::StringRef object) const;

  /// Removes the least recently used entries until the rest fit the limit, and the partial files of
  /// writers that died. Reads the whole folder, so call it once after a batch of stores.
  void prune() const;

private:
  std::string getEntryPath(llvm::StringRef key) const;

  /// Absolute, or empty when the user has no cache folder.
  std::string folder;
  double maxMegabytes = 1024;
};

} // namespace llvmjit

#endif // LLVMJIT_JIT_DISKCACHE_H
