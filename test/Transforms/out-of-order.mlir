// RUN: trace-opt %s --trace-assign-layouts --verify-diagnostics
// RUN: not trace-opt %s --trace-fuse 2>&1 | FileCheck %s

!v = !trace.tensor<[8], f32>
trace.graph @contraction_is_not_ready() {
  %0 = trace.undefined : !v
  // CHECK: expected a blocking; run --trace-assign-layouts first
  // expected-error @+1 {{expected operands with strides; run --trace-place-values first}}
  %1 = trace.contract %0[d0] * %0[d1] over [8] : (!v, !v) -> !v
  trace.return() []
}
