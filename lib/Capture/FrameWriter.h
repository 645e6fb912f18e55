// Writes a trace's guards, effects and exit as a frame program, and fills its table.
#pragma once

#include "ExitPlan.h"

namespace llvmjit::capture {

/// `trace` has its graph and its ending already.
FrameProgram writeFrame(Trace &trace, Heap &heap, std::span<Source *const> graphArguments,
                        const ExitPlan &plan);

} // namespace llvmjit::capture
