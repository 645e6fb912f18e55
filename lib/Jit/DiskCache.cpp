// An entry is one file: the object, then a checksum of the key and the object. It is written under
// a temporary name and renamed, so readers need no lock. It is not synced to disk: the checksum
// catches what a power cut leaves behind.

#include "llvmjit/Jit/DiskCache.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <chrono>
#include <cstdlib>
#include <fcntl.h>
#include <tuple>
#include <unistd.h>
#include <vector>

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;
using llvm::StringRef;

namespace llvmjit {
namespace {

// The folder may hold the user's own files; these suffixes are how `prune` knows ours.
constexpr llvm::StringLiteral kEntrySuffix = ".llvmjit-object";
constexpr llvm::StringLiteral kPartialSuffix = ".llvmjit-partial";

/// A partial file younger than this may belong to a live writer.
constexpr std::chrono::minutes kAbandonedAfter{10};

/// Most entries are a few kilobytes, so their cost on disk is counted in whole blocks.
constexpr uint64_t kBlockSize = 4096;

constexpr size_t kChecksumSize = 16;

/// Covers the key as well, so that an intact entry under another key's name is a miss.
std::string computeChecksum(StringRef key, StringRef object) {
  llvm::BLAKE3 hasher;
  hasher.update(key);
  hasher.update(":");
  hasher.update(object);
  return llvm::toStringRef(hasher.final<kChecksumSize>()).str();
}

bool isTrusted(const fs::file_status &status) {
  return status.getUser() == geteuid() &&
         (status.permissions() & (fs::group_write | fs::others_write)) == fs::no_perms;
}

bool isTrustedFolder(StringRef folder) {
  fs::file_status status;
  return !fs::status(folder, status) && fs::is_directory(status) && isTrusted(status);
}

llvm::SmallString<128> findFolder() {
  llvm::SmallString<128> folder;
  if (StringRef chosen = std::getenv("LLVMJIT_CACHE_DIR"); !chosen.empty()) {
    fs::expand_tilde(chosen, folder);
    if (fs::make_absolute(folder))
      return {};
    return folder;
  }
  // The XDG specification ignores an empty or relative value; `path::cache_directory` does not.
  if (StringRef base = std::getenv("XDG_CACHE_HOME"); path::is_absolute(base))
    path::append(folder, base, "llvmjit");
  else if (path::home_directory(folder) && path::is_absolute(folder))
    path::append(folder, ".cache", "llvmjit");
  else
    return {};
  return folder;
}

/// Writes an entry to `fd` and closes it. Returns whether all of it was written.
bool writeEntry(int fd, StringRef key, StringRef object) {
  llvm::raw_fd_ostream stream(fd, /*shouldClose=*/true);
  stream << object << computeChecksum(key, object);
  stream.close();
  bool written = !stream.has_error();
  // The destructor ends the process if an error is still pending.
  stream.clear_error();
  return written;
}

/// Another process may have removed the file first, and a read-only folder keeps it.
void removeIfPossible(StringRef file) { std::ignore = fs::remove(file); }

} // namespace

DiskCache DiskCache::fromEnvironment() {
  DiskCache cache;
  cache.folder = findFolder().str();
  StringRef limit = std::getenv("LLVMJIT_CACHE_SIZE_MB");
  if (double megabytes = 0; !limit.empty() && llvm::to_float(limit, megabytes) && megabytes >= 0)
    cache.maxMegabytes = megabytes;
  return cache;
}

std::string DiskCache::getEntryPath(StringRef key) const {
  return (folder + "/" + key + kEntrySuffix).str();
}

std::optional<std::string> DiskCache::load(StringRef key) const {
  if (!isTrustedFolder(folder))
    return std::nullopt;
  std::string entryPath = getEntryPath(key);
  // Without O_NONBLOCK, a pipe under this name would hang the call.
  int fd = open(entryPath.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (fd < 0)
    return std::nullopt;
  llvm::scope_exit closeFile([fd] { close(fd); });

  // Check the open file rather than its name, which could be swapped before the read.
  fs::file_status status;
  if (fs::status(fd, status) || !fs::is_regular_file(status) || !isTrusted(status) ||
      status.getSize() < kChecksumSize)
    return std::nullopt;
  // A volatile file is read, not mapped: truncating a mapped file would raise SIGBUS.
  auto contents = llvm::MemoryBuffer::getOpenFile(fd, entryPath, status.getSize(),
                                                  /*RequiresNullTerminator=*/true,
                                                  /*IsVolatile=*/true);
  if (!contents)
    return std::nullopt;
  StringRef entry = (*contents)->getBuffer();
  StringRef object = entry.drop_back(kChecksumSize);
  if (entry.take_back(kChecksumSize) != computeChecksum(key, object))
    return std::nullopt;

  // Many file systems keep no access times, so the modification time records the last use.
  std::ignore = fs::setLastAccessAndModificationTime(fd, std::chrono::system_clock::now());
  return object.str();
}

void DiskCache::store(StringRef key, StringRef object) const {
  if (fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all) ||
      !isTrustedFolder(folder))
    return;
  // `fs::TempFile` would install signal handlers, and `fs::createUniqueFile` would rewrite any '%'
  // in the folder's name. `mkostemps` gives the file mode 0600.
  std::string partialPath = (folder + "/XXXXXX" + kPartialSuffix).str();
  int fd = mkostemps(partialPath.data(), static_cast<int>(kPartialSuffix.size()), O_CLOEXEC);
  if (fd < 0)
    return;
  if (!writeEntry(fd, key, object) || fs::rename(partialPath, getEntryPath(key)))
    removeIfPossible(partialPath);
}

// `llvm::pruneCache` does not fit: it ends the process if the folder vanishes under it, and it
// deletes the user's files whose names start with "Thin-".
void DiskCache::prune() const {
  if (!isTrustedFolder(folder))
    return;
  struct Entry {
    llvm::sys::TimePoint<> lastUse;
    uint64_t size;
    std::string path;
  };
  std::vector<Entry> entries;
  auto now = std::chrono::system_clock::now();
  std::error_code error;
  for (fs::directory_iterator file(folder, error, /*follow_symlinks=*/false), end;
       !error && file != end; file.increment(error)) {
    StringRef name = file->path();
    bool isEntry = name.ends_with(kEntrySuffix);
    if (!isEntry && !name.ends_with(kPartialSuffix))
      continue;
    llvm::ErrorOr<fs::basic_file_status> status = file->status();
    if (!status)
      continue;
    llvm::sys::TimePoint<> modified = status->getLastModificationTime();
    if (isEntry)
      entries.push_back({modified, llvm::alignTo(status->getSize(), kBlockSize), name.str()});
    else if (now - modified > kAbandonedAfter)
      removeIfPossible(name);
  }

  llvm::sort(entries, [](const Entry &a, const Entry &b) { return a.lastUse > b.lastUse; });
  double megabytes = 0;
  for (const Entry &entry : entries) {
    megabytes += static_cast<double>(entry.size) / (1 << 20);
    if (megabytes > maxMegabytes)
      removeIfPossible(entry.path);
  }
}

} // namespace llvmjit
