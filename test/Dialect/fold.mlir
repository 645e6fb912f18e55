// RUN: trace-opt %s --split-input-file --canonicalize | FileCheck %s

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
!c = !trace.tensor<[4], i1, [1]>
!true = !trace.tensor<[], i1>
// CHECK-LABEL: @select
//   CHECK-NOT:   trace.select
//       CHECK:   %[[SIN:.*]] = trace.sin
//  CHECK-NEXT:   %[[COS:.*]] = trace.cos
//  CHECK-NEXT:   trace.add %[[COS]], %[[SIN]]
trace.graph @select(%x: !x, %c: !c) {
  %false = trace.constant false -> !true
  %sin = trace.sin %x : (!x) -> !v
  %cos = trace.cos %x : (!x) -> !v
  %0 = trace.select %false, %sin, %cos : (!true, !v, !v) -> !v
  %1 = trace.select %c, %sin, %sin : (!c, !v, !v) -> !v
  %2 = trace.add %0, %1 : (!v, !v) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
!wide = !trace.tensor<[4], f64>
// CHECK-LABEL: @cast_up_and_back
//       CHECK:   %[[SIN:.*]] = trace.sin
//  CHECK-NEXT:   trace.materialize %[[SIN]]
trace.graph @cast_up_and_back(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.cast %0 : (!v) -> !wide
  %2 = trace.cast %1 : (!wide) -> !v
  %3 = trace.cast %2 : (!v) -> !v
  %4 = trace.materialize %3 : !v -> !x
  trace.return(%4) [tensor 0] : !x
}

!half = !trace.tensor<[4], f16>
!long = !trace.tensor<[4], i64>
//   CHECK-LABEL: @casts_that_round_stay
// CHECK-COUNT-4:   trace.cast
trace.graph @casts_that_round_stay(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.cast %0 : (!v) -> !half
  %2 = trace.cast %1 : (!half) -> !v
  %3 = trace.cast %2 : (!v) -> !long
  %4 = trace.cast %3 : (!long) -> !v
  %5 = trace.materialize %4 : !v -> !x
  trace.return(%5) [tensor 0] : !x
}

// CHECK-LABEL: @copy_of_a_copy
//  CHECK-NEXT:   %[[COPY:.*]] = trace.copy %arg0
//  CHECK-NEXT:   trace.materialize %[[COPY]]
trace.graph @copy_of_a_copy(%x: !x) {
  %0 = trace.copy %x : (!x) -> !v
  %1 = trace.copy %0 : (!v) -> !v
  %2 = trace.materialize %1 : !v -> !x
  trace.return(%2) [tensor 0] : !x
}

// CHECK-LABEL: @reduce_over_nothing
//   CHECK-NOT:   trace.reduce
//       CHECK:   trace.return
trace.graph @reduce_over_nothing(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.reduce max %0 over [] : !v -> !v
  %2 = trace.materialize %1 : !v -> !x
  trace.return(%2) [tensor 0] : !x
}

// -----

!x = !trace.tensor<[s0, 6], f32, [6, 1]>
!v = !trace.tensor<[s0, 6], f32>
!flat = !trace.tensor<[6 * s0], f32>
// CHECK-LABEL: @reshape_and_back
//       CHECK:   %[[SIN:.*]] = trace.sin
//  CHECK-NEXT:   trace.materialize %[[SIN]]
trace.graph @reshape_and_back(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.reindex %0[floordiv(d0, 6), d0 - 6 * floordiv(d0, 6)] : !v -> !flat
  %2 = trace.reindex %1[6 * d0 + d1] : !flat -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// -----

!x = !trace.tensor<[8], f32, [1]>
!v = !trace.tensor<[8], f32>
!zero = !trace.tensor<[], f32>
!part = !trace.tensor<[3], f32>
!out = !trace.tensor<[3], f32, [1]>
// CHECK-LABEL: @maps_compose
//  CHECK-NEXT:   trace.reindex %arg0[-2 * d0 + 6] :
//  CHECK-NEXT:   trace.materialize
trace.graph @maps_compose(%x: !x) {
  %0 = trace.reindex %x[7 - d0] : !x -> !v
  %1 = trace.reindex %0[2 * d0 + 1] : !v -> !part
  %2 = trace.materialize %1 : !part -> !out
  trace.return(%2) [tensor 0] : !out
}

// CHECK-LABEL: @padding_stays_only_if_reached
//       CHECK:   trace.reindex %arg0[d0 + 5] :
//  CHECK-NEXT:   trace.reindex %arg0[d0 + 6] else
//  CHECK-NEXT:   trace.reindex %arg0[d0 - 1] else
trace.graph @padding_stays_only_if_reached(%x: !x) {
  %zero = trace.constant 0.0 : f32 -> !zero
  %0 = trace.reindex %x[d0 + 5] else %zero : !x else !zero -> !part
  %1 = trace.reindex %x[d0 + 6] else %zero : !x else !zero -> !part
  %2 = trace.reindex %x[d0 - 1] else %zero : !x else !zero -> !part
  %3 = trace.fma %0, %1, %2 : (!part, !part, !part) -> !part
  %4 = trace.materialize %3 : !part -> !out
  trace.return(%4) [tensor 0] : !out
}

!none = !trace.tensor<[0], f32>
// CHECK-LABEL: @update_of_all_or_nothing
//       CHECK:   %[[SIN:.*]] = trace.sin
//  CHECK-NEXT:   trace.materialize %[[SIN]]
trace.graph @update_of_all_or_nothing(%x: !x) {
  %none = trace.undefined : !none
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update %x[d0] = %0 : !x = !v -> !v
  %2 = trace.update %1[d0] = %none : !v = !none -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// CHECK-LABEL: @visible_and_combining_updates_stay
//       CHECK:   trace.update %arg0[d0] sum =
//  CHECK-NEXT:   trace.update visible %arg0[d0] =
trace.graph @visible_and_combining_updates_stay(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update %x[d0] sum = %0 : !x = !v -> !v
  %2 = trace.update visible %x[d0] = %1 : !x = !v -> !x
  trace.return() []
}

// -----

!x = !trace.tensor<[4, 4], f32, [4, 1]>
!v = !trace.tensor<[4, 4], f32>
// CHECK-LABEL: @contraction_reads_through_views_and_copies
//  CHECK-NEXT:   trace.contract %arg0[d0, d2] * %arg0[d1, d2] over [4]
trace.graph @contraction_reads_through_views_and_copies(%x: !x) {
  %0 = trace.reindex %x[d1, d0] : !x -> !v
  %1 = trace.copy %0 : (!v) -> !v
  %2 = trace.contract %x[d0, d2] * %1[d2, d1] over [4] : (!x, !v) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}
