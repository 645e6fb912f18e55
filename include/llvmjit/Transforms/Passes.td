// The passes that stay within the trace dialect, in the order in which they run.

include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::llvmjit::trace::GraphOp">;

def Winograd : GraphPass<"trace-winograd"> {
  let summary = "Does 3 by 3 convolutions with frozen float32 filters in fewer multiplications";
  let description = "The graph is left, to be run uncompiled, if such a result is not finite.";
}

def ExpandContractions : GraphPass<"trace-expand-contractions"> {
  let summary = "Turns each trace.contract into a trace.reduce of products";
}

def DeferWrites : GraphPass<"trace-defer-writes"> {
  let summary = "Moves writes to the caller's memory after all that can leave the graph";
  let description = [{
    A graph that is left has then changed nothing, and the caller can run the program another way.
    Guards move to where their symbols are first known, and repeated checks are dropped, so that
    this point comes early. A write that the next one replaces unseen is dropped too.
  }];
}

def RewriteReductions : GraphPass<"trace-rewrite-reductions"> {
  let summary = "Unrolls short reductions and splits long ones";
  let description = [{
    A short reduction becomes elementwise ops, which fuse freely. A long one with few results, or
    across rows, is done in chunks, which run in parallel. A float32 sum that may still be long
    accumulates in float64.
  }];
}

def PlaceValues : GraphPass<"trace-place-values"> {
  let summary = "Decides which values are stored and which are recomputed where they are used";
  let description = [{
    Afterwards each reduction feeds one `trace.materialize`, every tensor that is contracted,
    updated, asserted or bound is placed, and nothing reads the caller's memory after it is
    overwritten.
  }];
}

def AssignLayouts : GraphPass<"trace-assign-layouts"> {
  let summary = "Chooses the strides of stored values, and how each contraction is blocked";
  let description = [{
    Expects the output of `--trace-place-values`. A contraction's operands are laid out or copied to
    suit it. Any other value is laid out like what it is computed from, so a layout carries on
    through the graph until it meets a tensor that has to have eager's strides.
  }];
  let options = [
    Option<"vectorBits", "vector-bits", "unsigned", "0",
           "Plan for a typical processor with vectors of this width (default: for the host)">
  ];
}

def FoldWeights : Pass<"trace-fold-weights", "::mlir::ModuleOp"> {
  let summary = "Moves what is stored from frozen arguments alone into a graph that runs once";
  let description = "Expects the output of `--trace-assign-layouts`.";
}

def Fuse : GraphPass<"trace-fuse"> {
  let summary = "Groups stages into kernels";
  let description = "Expects the output of `--trace-assign-layouts`.";
}

def Bufferize : GraphPass<"trace-bufferize"> {
  let summary = "Turns stages into writes to memory, in place where no one needs the old value";
  let description = "Expects the output of `--trace-fuse`.";
}

def PlanMemory : GraphPass<"trace-plan-memory"> {
  let summary = "Packs the buffers that only kernels see into an arena, and frees the others early";
  let description = "Expects the output of `--trace-bufferize`, with kernels outlined or not.";
}
