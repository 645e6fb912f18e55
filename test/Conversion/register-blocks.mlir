// RUN: trace-opt %s --trace-place-values --trace-assign-layouts=vector-bits=256 --trace-fuse \
// RUN:   --trace-bufferize --trace-outline-kernels > %t
// RUN: FileCheck %s --check-prefix=LINALG < %t
// RUN: trace-opt %t --trace-vectorize=vector-bits=256 | FileCheck %s --check-prefix=VECTOR

!a = !trace.tensor<[4, 50], f32, [50, 1]>
!b = !trace.tensor<[50, 21], f32, [21, 1]>
!v = !trace.tensor<[4, 21], f32>
!y = !trace.tensor<[4, 21], f32, [21, 1]>

// The product and the function of it are one kernel.
//      LINALG: trace.launch
//  LINALG-NOT: trace.launch
//      LINALG: linalg.fill
// LINALG-NEXT: linalg.generic {{.*}}blocks = {axis = 0 {{.*}}lanes = 8 : i64, lengths = array<i64: 24, 4, 1>}
//      LINALG:   math.fma
//      LINALG: linalg.generic
//      LINALG:   math.tanh

// Twelve registers hold the sums. Of three vectors, only the last is masked.
//          VECTOR: %{{.*}}:12 = scf.for
//  VECTOR-COUNT-2:   vector.load
//          VECTOR:   vector.maskedload
// VECTOR-COUNT-10:   math.fma {{.*}} : vector<8xf32>
//      VECTOR-NOT:   math.fma
//          VECTOR:   scf.yield
trace.graph @product(%a: !a, %b: !b) {
  %0 = trace.contract %a[d0, d2] * %b[d2, d1] over [50] : (!a, !b) -> !v
  %1 = trace.tanh %0 : (!v) -> !v
  %2 = trace.materialize %1 : !v -> !y
  trace.return(%2) [tensor 0] : !y
}
