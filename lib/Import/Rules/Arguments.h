// Ways of reading and checking an operator's arguments that more than one family of rules uses.
#pragma once

#include "../Rule.h"

namespace llvmjit::importer {

/// Guards a condition on sizes or integer arguments without which eager raises.
void assume(const Op &op, const Condition &condition);
void assumeSizes(const Op &op, const Exprs &actual, const Exprs &expected);
/// Checks a condition on the number `name` without which eager raises, unless that number is fixed.
void checkNumber(const Op &op, llvm::StringRef name, const Val &condition);

/// The type that an operator computes in, where that is the type of its functional result. That of
/// an in-place or `out=` form does not tell, so its `operands` must all have the type written.
DType promotedType(const Op &op, std::initializer_list<llvm::StringRef> operands);
/// The type that an operator with a float result computes in, for operands of `type`.
DType floatType(const Op &op, DType type);

/// A number, or a 0-d tensor that eager reads with `item()` and refuses if it overflows `type`.
Val itemValue(const Op &op, llvm::StringRef name, DType type);
/// `x` times the number `name` converted to `type`, at no cost if it is missing or 1.
Val scaleBy(const Op &op, llvm::StringRef name, DType type, const Val &x);

/// Those of a backward operator's `gradients` that its `output_mask` asks for.
Results wantedGradients(const Op &op, const std::vector<Val> &gradients);

} // namespace llvmjit::importer
