// RUN: trace-opt %s --split-input-file --trace-rewrite-reductions | FileCheck %s

!x = !trace.tensor<[s0, 2], f32, [2, 1]>
!reduced = !trace.tensor<[s0], f32>
!out = !trace.tensor<[s0], f32, [1]>
// Starting from zero clears the sign of a negative zero, as in eager.
// CHECK-LABEL: @short_sum_is_unrolled
//       CHECK:   %[[ZERO:.*]] = trace.constant 0.0
//       CHECK:   %[[FIRST:.*]] = trace.reindex %arg0[d0, 0]
//       CHECK:   %[[SUM:.*]] = trace.add %[[ZERO]], %[[FIRST]]
//       CHECK:   %[[SECOND:.*]] = trace.reindex %arg0[d0, 1]
//       CHECK:   trace.add %[[SUM]], %[[SECOND]]
//   CHECK-NOT:   trace.reduce
trace.graph @short_sum_is_unrolled(%x: !x) {
  %0 = trace.reduce sum %x over [1] : !x -> !reduced
  %1 = trace.materialize %0 : !reduced -> !out
  trace.return(%1) [tensor 0] : !out
}

// -----

!x = !trace.tensor<[s0, 0], f32, [1, 1]>
!reduced = !trace.tensor<[s0], f32>
!out = !trace.tensor<[s0], f32, [1]>
// CHECK-LABEL: @empty_maximum_is_the_identity
//       CHECK:   trace.constant 0xFF800000 : f32
//   CHECK-NOT:   trace.reduce
trace.graph @empty_maximum_is_the_identity(%x: !x) {
  %0 = trace.reduce max %x over [1] : !x -> !reduced
  %1 = trace.materialize %0 : !reduced -> !out
  trace.return(%1) [tensor 0] : !out
}

// -----

!x = !trace.tensor<[1000, 256], f32, [256, 1]>
!reduced = !trace.tensor<[1000], f32>
!out = !trace.tensor<[1000], f32, [1]>
// CHECK-LABEL: @row_sum_stays
//  CHECK-NEXT:   %[[SUM:.*]] = trace.reduce sum %arg0 over [1]
//  CHECK-NEXT:   trace.materialize %[[SUM]]
trace.graph @row_sum_stays(%x: !x) {
  %0 = trace.reduce sum %x over [1] : !x -> !reduced
  %1 = trace.materialize %0 : !reduced -> !out
  trace.return(%1) [tensor 0] : !out
}

// -----

!x = !trace.tensor<[10000001], f32, [1]>
!reduced = !trace.tensor<[], f32>
!out = !trace.tensor<[], f32, []>
// The last chunk is filled up with the identity.
// CHECK-LABEL: @long_maximum_is_split
//       CHECK:   %[[LOWEST:.*]] = trace.constant 0xFF800000 : f32
//       CHECK:   %[[CHUNKS:.*]] = trace.reindex %arg0[{{.*}}] else %[[LOWEST]]
//       CHECK:   %[[PARTS:.*]] = trace.reduce max %[[CHUNKS]] over [1]
//       CHECK:   trace.reduce max %[[PARTS]] over [0]
trace.graph @long_maximum_is_split(%x: !x) {
  %0 = trace.reduce max %x over [0] : !x -> !reduced
  %1 = trace.materialize %0 : !reduced -> !out
  trace.return(%1) [tensor 0] : !out
}

// -----

!x = !trace.tensor<[s0, s1], f32, [s1, 1]>
!reduced = !trace.tensor<[s0], f32>
!out = !trace.tensor<[s0], f32, [1]>
// CHECK-LABEL: @sum_of_unknown_length_is_widened
//       CHECK:   trace.reduce sum {{.*}} -> !trace.tensor<[s0], f64>
//  CHECK-NEXT:   trace.cast {{.*}} -> !trace.tensor<[s0], f32>
trace.graph @sum_of_unknown_length_is_widened(%x: !x) {
  %0 = trace.reduce sum %x over [1] : !x -> !reduced
  %1 = trace.materialize %0 : !reduced -> !out
  trace.return(%1) [tensor 0] : !out
}
