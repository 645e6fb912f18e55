// RUN: trace-opt %s --split-input-file --verify-diagnostics --trace-place-values \
// RUN:   --trace-assign-layouts=vector-bits=512 | FileCheck %s

// CHECK-LABEL: @stored_value_follows_what_it_reads
//       CHECK:   trace.materialize {{.*}} -> !trace.tensor<[64, 32], f32, [1, 64]>
!x = !trace.tensor<[64, 32, 500], f32, [1, 64, 2048]>
trace.graph @stored_value_follows_what_it_reads(%x: !x) {
  %0 = trace.reduce sum %x over [2] : !x -> !trace.tensor<[64, 32], f32>
  %1 = trace.exp %0 : (!trace.tensor<[64, 32], f32>) -> !trace.tensor<[64, 32], f32>
  %2 = trace.materialize %1 : !trace.tensor<[64, 32], f32> -> !trace.tensor<[64, 32], f32, [32, 1]>
  trace.return(%2) [tensor 0] : !trace.tensor<[64, 32], f32, [32, 1]>
}

// -----

!x = !trace.tensor<[64, 1024], f32, [1024, 1]>
!w = !trace.tensor<[1024, 1024], f32, [1024, 1]>
!v = !trace.tensor<[64, 1024], f32>

// CHECK-LABEL: @few_rows_are_transposed_and_weights_read_in_place
//       CHECK:   %[[ROWS:.*]] = trace.materialize {{.*}} -> !trace.tensor<[1024, 64], f32, [64, 1]>
//  CHECK-NEXT:   trace.contract %[[ROWS]][d2, d0] * %arg1[d1, d2] {{.*}}axis = 0 {{.*}}streamed = 1
trace.graph @few_rows_are_transposed_and_weights_read_in_place(%x: !x, %w: !w) {
  %0 = trace.contract %x[d0, d2] * %w[d1, d2] over [1024] : (!x, !w) -> !v
  %1 = trace.materialize %0 : !v -> !x
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @frozen_weights_are_cut_into_panels
//       CHECK:   trace.materialize {{.*}} -> !trace.tensor<[{{[0-9]+}}, 1024, [[#WIDTH:]]], f32,
//       CHECK:   trace.contract %arg0[d0, d2] * %{{.*}}axis = 1 {{.*}}block = array<i32: {{[0-9]+}}, [[#WIDTH]], 1>
trace.graph @frozen_weights_are_cut_into_panels(%x: !x, %w: !w) attributes {frozen = array<i32: 1>} {
  %0 = trace.contract %x[d0, d2] * %w[d1, d2] over [1024] : (!x, !w) -> !v
  %1 = trace.materialize %0 : !v -> !x
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @one_row_is_summed_across_lanes
//  CHECK-NEXT:   trace.contract %arg0[d1] * %arg1[d0, d1] {{.*}}axis = 1
!row = !trace.tensor<[1024], f32, [1]>
trace.graph @one_row_is_summed_across_lanes(%x: !row, %w: !w) {
  %0 = trace.contract %x[d1] * %w[d0, d1] over [1024] : (!row, !w) -> !trace.tensor<[1024], f32>
  %1 = trace.materialize %0 : !trace.tensor<[1024], f32> -> !row
  trace.return(%1) [tensor 0] : !row
}

// -----

// CHECK-LABEL: @bfloat16_is_summed_in_pairs
//       CHECK:   trace.contract {{.*}} over [128, 2] {{.*}}sumsPairs
!x = !trace.tensor<[256, 256], bf16, [256, 1]>
!y = !trace.tensor<[256, 256], f32, [256, 1]>
trace.graph @bfloat16_is_summed_in_pairs(%a: !x, %b: !x) {
  %0 = trace.contract %a[d0, d2] * %b[d2, d1] over [256] : (!x, !x) -> !trace.tensor<[256, 256], f32>
  %1 = trace.materialize %0 : !trace.tensor<[256, 256], f32> -> !y
  trace.return(%1) [tensor 0] : !y
}
