// The view operators.
#pragma once

#include "Rule.h"
#include "TensorTable.h"

namespace llvmjit::importer {

/// The views that `op` returns of a tensor with this layout. Throws Declined.
using ViewRule = std::function<std::vector<View>(Op &op, const Layout &self)>;

/// By operator name, without the `aten::`. Null if there is none.
const ViewRule *findViewRule(llvm::StringRef name);

/// `as_strided` ignores the tensor that it is called on: this is a view of the storage's `base`.
/// `offset` counts from the start of that.
View stridedView(Op &op, const Layout &base, const Expr &offset);

} // namespace llvmjit::importer
