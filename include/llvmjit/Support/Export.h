// The core library hides every symbol, LLVM's above all, except those marked here.
#pragma once

#define LLVMJIT_EXPORT __attribute__((visibility("default")))
