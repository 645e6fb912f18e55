// RUN: trace-opt %s --split-input-file --verify-diagnostics --trace-outline-kernels | FileCheck %s

!x = !trace.tensor<[s0], f32, [1]>
!v = !trace.tensor<[s0], f32>
// CHECK-LABEL: trace.graph @equal_kernels_share_a_function
//  CHECK-NEXT:   trace.launch @[[KERNEL:.*]](%arg0, %arg1) offsets [0, 0] symbols [s0]
//  CHECK-NEXT:   trace.launch @[[KERNEL]](%arg1, %arg2)
//       CHECK: func.func @[[KERNEL]](%[[BEGIN:[^:]*]]: index, %[[END:[^:]*]]: index,
//  CHECK-SAME:     memref<?xi8>, %{{.*}}: memref<?xf32>, %{{.*}}: memref<?xf32>, %{{.*}}: index)
//       CHECK:   scf.for %{{.*}} = %[[BEGIN]] to %[[END]]
//       CHECK:     linalg.generic {{.*}} iterator_types = ["parallel"]
//       CHECK:       %[[SIN:.*]] = math.sin
//  CHECK-NEXT:       linalg.yield %[[SIN]]
//   CHECK-NOT: func.func
trace.graph @equal_kernels_share_a_function(%x: !x, %y: !x, %z: !x) {
  trace.kernel {
    %0 = trace.sin %x : (!x) -> !v
    trace.write %y[d0] = %0 {shared = array<i32: 0>} : !x = !v
    trace.yield
  }
  trace.kernel {
    %0 = trace.sin %y : (!x) -> !v
    trace.write %z[d0] = %0 {shared = array<i32: 0>} : !x = !v
    trace.yield
  }
  trace.return() []
}

// -----

!x = !trace.tensor<[512, 64], f32, [64, 1]>
!row = !trace.tensor<[512], f32, [1]>
!line = !trace.tensor<[512], f32>
// CHECK-LABEL: trace.graph @reduction_starts_from_its_identity
//       CHECK:   %[[LOWEST:.*]] = arith.constant 0xFF800000 : f32
//  CHECK-NEXT:   linalg.fill ins(%[[LOWEST]] : f32)
//  CHECK-NEXT:   linalg.generic {{.*}} iterator_types = ["parallel", "reduction"]
//       CHECK:     arith.maximumf
trace.graph @reduction_starts_from_its_identity(%x: !x, %out: !row) {
  trace.kernel {
    %0 = trace.reduce max %x over [1] : !x -> !line
    trace.write %out[d0] = %0 {shared = array<i32: 0>} : !row = !line
    trace.yield
  }
  trace.return() []
}

// -----

!x = !trace.tensor<[100], f32, [1]>
!v = !trace.tensor<[100], f32>
!index = !trace.tensor<[100], i64, [1]>
// CHECK-LABEL: trace.graph @gather_loads_in_the_body
//       CHECK:   linalg.generic
//       CHECK:     %[[ELEMENT:.*]] = memref.load
//       CHECK:     linalg.yield %[[ELEMENT]]
trace.graph @gather_loads_in_the_body(%x: !x, %index: !index, %out: !x) {
  trace.kernel {
    %0 = trace.reindex %x[i0] with(%index) : !x with(!index) -> !v
    trace.write %out[d0] = %0 {shared = array<i32: 0>} : !x = !v
    trace.yield
  }
  trace.return() []
}

// -----

!x = !trace.tensor<[100], ui8, [1]>
!v = !trace.tensor<[100], ui8>
// CHECK-LABEL: trace.graph @unsigned_elements_choose_unsigned_ops
//       CHECK:   arith.maxui %{{.*}} : i8
trace.graph @unsigned_elements_choose_unsigned_ops(%x: !x, %y: !x, %out: !x) {
  trace.kernel {
    %0 = trace.maximum %x, %y : (!x, !x) -> !v
    trace.write %out[d0] = %0 {shared = array<i32: 0>} : !x = !v
    trace.yield
  }
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @not_bufferized(%x: !x) {
  // expected-error @+1 {{expected trace.write stages; run --trace-bufferize first}}
  %0 = trace.kernel -> (!x) {
    %1 = trace.materialize %x {shared = array<i32: 0>} : !x -> !x
    trace.yield %1 : !x
  }
  trace.return(%0) [tensor 0] : !x
}
