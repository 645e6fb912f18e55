// The environment is read at each use, so a running program can turn a topic on.

#include "llvmjit/Support/Log.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace llvmjit {

static constexpr llvm::StringLiteral topicNames[] = {"compile", "library", "guards", "fallbacks"};

bool isLogged(LogTopic topic) {
  bool logged = false;
  for (llvm::StringRef entry : llvm::split(std::getenv("LLVMJIT_LOG"), ',')) {
    llvm::StringRef name = entry.trim();
    logged |= name == "all" || name == topicNames[static_cast<int>(topic)];
    if (name.empty() || name == "all" || llvm::is_contained(topicNames, name))
      continue;
    static std::once_flag warned;
    std::call_once(warned, [&] {
      std::fprintf(stderr, "[llvmjit] LLVMJIT_LOG has no topic '%s'; the topics are all, %s\n",
                   name.str().c_str(), llvm::join(llvm::ArrayRef(topicNames), ", ").c_str());
    });
  }
  return logged;
}

void log(LogTopic topic, std::string_view message) {
  if (isLogged(topic))
    std::fprintf(stderr, "[llvmjit %s] %.*s\n", topicNames[static_cast<int>(topic)].str().c_str(),
                 int(message.size()), message.data());
}

} // namespace llvmjit
