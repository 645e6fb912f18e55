// Between the compiler's plain descriptions and LibTorch's values.
#pragma once

#include "llvmjit/Support/Tensor.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace llvmjit {

c10::ScalarType toScalarType(DType type);
DType toDType(c10::ScalarType type);

/// Gives each Argument that is not a list or a plain constant its present value.
using Resolver = c10::function_ref<c10::IValue(const Argument &)>;

/// `argument` as an operator whose parameter has `type` takes it.
c10::IValue box(const Argument &argument, const c10::TypePtr &type, Resolver resolve);

/// `name` is like `aten::add.Tensor`.
c10::OperatorHandle findOperator(const std::string &name);

/// Calls `visit` on each defined tensor among an operator's results, in order.
void forEachTensor(c10::ArrayRef<c10::IValue> results, c10::function_ref<void(at::Tensor)> visit);

} // namespace llvmjit
