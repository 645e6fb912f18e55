// The backward graph of a recording, from LibTorch's own formulas.
#pragma once

#include "llvmjit/Record/Recording.h"
#include "llvmjit/Runtime/Differentiable.h"

namespace llvmjit {

/// Ends the forward graph and records the backward one. `results` gains what else the forward graph
/// has to return, and `reals` holds the real tensor for each that is one. Throws Uncompilable.
std::shared_ptr<Differentiable> derive(Recording &recording, Argument::List &results,
                                       const std::vector<at::Tensor> &reals);

} // namespace llvmjit
