// RUN: trace-opt %s --trace-expand-contractions | FileCheck %s

// CHECK-LABEL: @halves_are_summed_in_float32
//       CHECK:   %[[PRODUCTS:.*]] = trace.mul {{.*}} -> !trace.tensor<[4, 4, 8], f32>
//  CHECK-NEXT:   trace.reduce sum %[[PRODUCTS]] over [2]
//   CHECK-NOT:   trace.contract
!x = !trace.tensor<[4, 8], f16, [8, 1]>
trace.graph @halves_are_summed_in_float32(%x: !x) {
  %0 = trace.contract %x[d0, d2] * %x[d1, d2] over [8] : (!x, !x) -> !trace.tensor<[4, 4], f32>
  trace.return() []
}
