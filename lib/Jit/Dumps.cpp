// IR dumps and listings.

#include "Dumps.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

#include <atomic>

namespace llvmjit {

Dumps::Dumps(llvm::StringRef kind, Listings *listings) : listings(listings) {
  llvm::StringRef folder = std::getenv("LLVMJIT_DUMP_DIR");
  if (folder.empty())
    return;
  static std::atomic<unsigned> count;
  // If this fails, so does each dump, which then says why.
  std::ignore = llvm::sys::fs::create_directories(folder);
  path = llvm::formatv("{0}/{1}-{2}{3}", folder, llvm::sys::Process::getProcessId(), kind, count++);
}

void Dumps::add(const std::string &stage, const llvm::Twine &fileSuffix,
                llvm::function_ref<void(llvm::raw_ostream &)> print) {
  if (!isWanted())
    return;
  std::string text;
  llvm::raw_string_ostream stream(text);
  print(stream);
  std::lock_guard lock(mutex);
  if (listings)
    (*listings)[stage].push_back(text);
  if (path.empty())
    return;
  std::string name = (path + "." + fileSuffix).str();
  std::error_code error;
  llvm::raw_fd_ostream file(name, error);
  if (!error) {
    file << text;
    file.close();
    error = file.error();
    file.clear_error();
  }
  if (error)
    llvm::errs() << "[llvmjit] cannot write " << name << ": " << error.message() << "\n";
}

} // namespace llvmjit
