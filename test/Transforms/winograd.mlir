// RUN: trace-opt %s --trace-winograd | FileCheck %s

!x = !trace.tensor<[1, 64, 34, 34], f32, [73984, 1156, 34, 1]>
!w = !trace.tensor<[64, 64, 3, 3], f32, [576, 9, 3, 1]>
!v = !trace.tensor<[1, 32, 32, 1, 64], f32>
!y = !trace.tensor<[1, 32, 32, 1, 64], f32, [65536, 2048, 64, 64, 1]>

// CHECK-LABEL: @frozen_filters
//       CHECK:   trace.contract {{.*}} over [64] {{.*}} -> !trace.tensor<[6, 6, 1, 8, 8, 64], f32>
//       CHECK:   trace.assert
trace.graph @frozen_filters(%x: !x, %w: !w) attributes {frozen = array<i32: 1>} {
  %0 = trace.contract %x[0, d5, d1 + d6, d2 + d7] * %w[d4, d5, d6, d7] over [64, 3, 3] : (!x, !w) -> !v
  %1 = trace.materialize %0 : !v -> !y
  trace.return(%1) [tensor 0] : !y
}

// CHECK-LABEL: @other_filters_stay
//  CHECK-NEXT:   trace.contract {{.*}} over [64, 3, 3]
trace.graph @other_filters_stay(%x: !x, %w: !w) {
  %0 = trace.contract %x[0, d5, d1 + d6, d2 + d7] * %w[d4, d5, d6, d7] over [64, 3, 3] : (!x, !w) -> !v
  %1 = trace.materialize %0 : !v -> !y
  trace.return(%1) [tensor 0] : !y
}

// CHECK-LABEL: @strided_convolution_stays
//  CHECK-NEXT:   trace.contract {{.*}} over [64, 3, 3]
!wide = !trace.tensor<[1, 64, 34, 66], f32, [143616, 2244, 66, 1]>
trace.graph @strided_convolution_stays(%x: !wide, %w: !w) attributes {frozen = array<i32: 1>} {
  %0 = trace.contract %x[0, d5, d1 + d6, 2 * d2 + d7] * %w[d4, d5, d6, d7] over [64, 3, 3] : (!wide, !w) -> !v
  %1 = trace.materialize %0 : !v -> !y
  trace.return(%1) [tensor 0] : !y
}
