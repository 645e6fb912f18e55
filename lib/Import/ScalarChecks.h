// Checks of numbers, such as an optimizer's step size, that need not wait for the work before them.
#pragma once

namespace mlir {
class Block;
} // namespace mlir

namespace llvmjit::importer {

/// Moves to the start of `body` each assertion that depends only on 0-d inputs. A visible write has
/// to be deferred past any assertion that follows it, which costs a copy.
void hoistScalarChecks(mlir::Block &body);

} // namespace llvmjit::importer
