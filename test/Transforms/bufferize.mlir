// RUN: trace-opt %s --trace-bufferize | FileCheck %s

!x = !trace.tensor<[64], f32, [1]>
!v = !trace.tensor<[64], f32>
!part = !trace.tensor<[8], f32, [1]>

// CHECK-LABEL: @argument_is_not_reused
//  CHECK-NEXT:   %[[OUT:.*]] = trace.alloc :
//       CHECK:     trace.write %[[OUT]][d0] = %{{.*}} {shared = array<i32: 0>}
//       CHECK:   trace.return(%[[OUT]])
trace.graph @argument_is_not_reused(%x: !x) {
  %1 = trace.kernel -> (!x) {
    %value = trace.sin %x : (!x) -> !v
    %stored = trace.materialize %value {shared = array<i32: 0>} : !v -> !x
    trace.yield %stored : !x
  }
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @dying_operand_is_reused
//       CHECK:   %[[OLD:.*]] = trace.call
//  CHECK-NEXT:   trace.alloc reuse(%[[OLD]] :
trace.graph @dying_operand_is_reused() {
  %0 = trace.call "my::op"() [] : () -> !x
  %1 = trace.kernel -> (!x) {
    %value = trace.sin %0 : (!x) -> !v
    %stored = trace.materialize %value {shared = array<i32: 0>} : !v -> !x
    trace.yield %stored : !x
  }
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @operand_read_out_of_order_is_not_reused
//       CHECK:   trace.alloc :
trace.graph @operand_read_out_of_order_is_not_reused() {
  %0 = trace.call "my::op"() [] : () -> !x
  %1 = trace.kernel -> (!x) {
    %value = trace.reindex %0[63 - d0] : !x -> !v
    %stored = trace.materialize %value {shared = array<i32: 0>} : !v -> !x
    trace.yield %stored : !x
  }
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @aliased_operand_is_not_reused
//       CHECK:   trace.alloc :
trace.graph @aliased_operand_is_not_reused() {
  %0 = trace.call "my::op"() [] {aliasing} : () -> !x
  %1 = trace.kernel -> (!x) {
    %value = trace.sin %0 : (!x) -> !v
    %stored = trace.materialize %value {shared = array<i32: 0>} : !v -> !x
    trace.yield %stored : !x
  }
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @dying_destination_is_updated_in_place
//       CHECK:   %[[OLD:.*]] = trace.call
//  CHECK-NEXT:   trace.kernel
//  CHECK-NEXT:     trace.write %[[OLD]][d0 + 1] = %arg0
//       CHECK:   trace.return(%[[OLD]])
trace.graph @dying_destination_is_updated_in_place(%part: !part) {
  %0 = trace.call "my::op"() [] : () -> !x
  %1 = trace.kernel -> (!x) {
    %new = trace.update %0[d0 + 1] = %part {shared = array<i32: 0>} : !x = !part -> !x
    trace.yield %new : !x
  }
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @argument_is_copied_before_an_update
//  CHECK-NEXT:   %[[COPY:.*]] = trace.alloc
//       CHECK:     trace.write %[[COPY]][d0] = %arg0
//       CHECK:     trace.write %[[COPY]][d0 + 1] = %arg1
trace.graph @argument_is_copied_before_an_update(%x: !x, %part: !part) {
  %1 = trace.kernel -> (!x) {
    %new = trace.update %x[d0 + 1] = %part {shared = array<i32: 0>} : !x = !part -> !x
    trace.yield %new : !x
  }
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @visible_update_writes_the_argument
//  CHECK-NEXT:   trace.kernel
//  CHECK-NEXT:     trace.write %arg0[d0 + 1] = %arg1
trace.graph @visible_update_writes_the_argument(%x: !x, %part: !part) {
  %1 = trace.kernel -> (!x) {
    %new = trace.update visible %x[d0 + 1] = %part {shared = array<i32: 0>} : !x = !part -> !x
    trace.yield %new : !x
  }
  trace.return() []
}

// CHECK-LABEL: @call_writes_a_copy_of_what_is_still_needed
//       CHECK:   %[[OLD:.*]] = trace.call "my::op"
//  CHECK-NEXT:   %[[COPY:.*]] = trace.alloc
//       CHECK:   trace.call "my::op_"(%[[COPY]])
//  CHECK-NEXT:   trace.return(%[[OLD]])
trace.graph @call_writes_a_copy_of_what_is_still_needed() {
  %0 = trace.call "my::op"() [] : () -> !x
  %1 = trace.call "my::op_"(%0) [tensor 0] {writes = array<i32: 0>} : (!x) -> !x
  trace.return(%0) [tensor 0] : !x
}

// CHECK-LABEL: @value_that_stays_in_its_kernel_is_scratch
//       CHECK:   trace.kernel
//       CHECK:     %[[SCRATCH:.*]] = trace.alloc
//  CHECK-NEXT:     trace.write %[[SCRATCH]]
//  CHECK-NEXT:     trace.cos %[[SCRATCH]]
trace.graph @value_that_stays_in_its_kernel_is_scratch(%x: !x) {
  %1 = trace.kernel -> (!x) {
    %sin = trace.sin %x : (!x) -> !v
    %kept = trace.materialize %sin {shared = array<i32: 0>} : !v -> !x
    %cos = trace.cos %kept : (!x) -> !v
    %stored = trace.materialize %cos {shared = array<i32: 0>} : !v -> !x
    trace.yield %stored : !x
  }
  trace.return(%1) [tensor 0] : !x
}
