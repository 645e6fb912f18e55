// Logs on standard error, by topic. LLVMJIT_LOG names the topics, with commas, or is "all".
#pragma once

#include "llvmjit/Support/Export.h"

#include <string_view>

namespace llvmjit {

enum class LogTopic : char { Compile, Library, Guards, Fallbacks };

LLVMJIT_EXPORT bool isLogged(LogTopic topic);
LLVMJIT_EXPORT void log(LogTopic topic, std::string_view message);

} // namespace llvmjit
