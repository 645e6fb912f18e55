// RUN: trace-opt %s --trace-plan-memory | FileCheck %s

!x = !trace.tensor<[10], f32, [1]>
!n = !trace.tensor<[s0], f32, [1]>

// Each place is aligned, and the result is a tensor.
// CHECK-LABEL: @dead_buffer_gives_up_its_place
//  CHECK-NEXT:   trace.arena <128>
//       CHECK:   trace.alloc at <0>
//       CHECK:   trace.alloc at <64>
//       CHECK:   trace.alloc at <0>
//       CHECK:   trace.alloc :
//   CHECK-NOT:   trace.free
trace.graph @dead_buffer_gives_up_its_place(%x: !x) {
  %0 = trace.alloc : !x
  trace.launch @k(%x, %0) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  %1 = trace.alloc : !x
  trace.launch @k(%0, %1) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  %2 = trace.alloc : !x
  trace.launch @k(%1, %2) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  %3 = trace.alloc : !x
  trace.launch @k(%2, %3) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  trace.return(%3) [tensor 0] : !x
}

// CHECK-LABEL: @place_fits_each_tenant_at_every_size
//  CHECK-NEXT:   trace.arena <{{.*}}max(40, 4 * s0)
//       CHECK:   trace.alloc at <0>
//       CHECK:   trace.alloc at <0>
trace.graph @place_fits_each_tenant_at_every_size(%x: !x) {
  %0 = trace.alloc : !x
  trace.launch @k(%0, %x) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  %1 = trace.alloc : !n
  trace.launch @k(%1, %x) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !n, !x
  trace.return() []
}

// CHECK-LABEL: @reuse_shares_a_place
//  CHECK-NEXT:   trace.arena <64>
//       CHECK:   trace.alloc at <0> :
//       CHECK:   trace.alloc at <0> :
trace.graph @reuse_shares_a_place(%x: !x) {
  %0 = trace.alloc : !x
  trace.launch @k(%x, %0) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  %1 = trace.alloc reuse(%0 : !x) : !x
  trace.launch @k(%0, %1) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  trace.return() []
}

// CHECK-LABEL: @library_tensors_are_freed_after_their_last_use
//  CHECK-NEXT:   %[[OPERAND:.*]] = trace.alloc :
//       CHECK:   %[[RESULT:.*]] = trace.call
//  CHECK-NEXT:   trace.free %[[OPERAND]]
//  CHECK-NEXT:   trace.launch
//  CHECK-NEXT:   trace.free %[[RESULT]]
//  CHECK-NEXT:   trace.return
trace.graph @library_tensors_are_freed_after_their_last_use(%x: !x) {
  %0 = trace.alloc : !x
  trace.launch @k(%x, %0) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  %1 = trace.call "my::op"(%0) [tensor 0] : (!x) -> !x
  trace.launch @k(%1, %x) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !x, !x
  trace.return() []
}

// CHECK-LABEL: @size_known_late_is_not_in_the_arena
//   CHECK-NOT:   trace.arena
//       CHECK:   trace.alloc :
trace.graph @size_known_late_is_not_in_the_arena() {
  %0 = trace.call "my::op"() [] {binds = #trace.exprs<[s0]>, unpredictable} : () -> !n
  %1 = trace.alloc : !n
  trace.launch @k(%0, %1) offsets [0, 0] symbols [] tiles <1> work <1> scratch <0> : !n, !n
  trace.return() []
}
