// RUN: trace-opt %s --convert-trace-to-gpu-linalg > %t
// RUN: trace-opt %t --trace-vectorize=gpu | FileCheck %s --check-prefix=THREADS
// RUN: trace-opt %t --linalg-to-gpu | FileCheck %s --check-prefix=GPU
// RUN: trace-opt %t --linalg-to-nvvm | FileCheck %s --check-prefix=NVVM
// RUN: trace-opt %t --linalg-to-nvvm --print-ptx=arch=sm_80 -o %t.ir | FileCheck %s --check-prefix=OLD
// RUN: trace-opt %s --trace-to-ptx -o %t.ir | FileCheck %s --check-prefix=PTX
// RUN: not trace-opt %t --print-ptx 2>&1 | FileCheck %s --check-prefix=EARLY

// A row is two warps' work, so its sum takes five shuffles and then shared memory.
//         THREADS: gpu.thread_id x
// THREADS-COUNT-5: gpu.shuffle xor
//     THREADS-NOT: gpu.shuffle
//         THREADS: gpu.barrier
//         THREADS: gpu.barrier
//         THREADS: memref.store
//         THREADS: gpu.barrier
//         THREADS: arith.divf {{.*}} : vector<4xf32>

//      GPU: gpu.func @kernel_0({{.*}}) workgroup({{.*}}) kernel
// GPU-SAME:   known_block_size = array<i32: 256, 1, 1>
//      GPU:   %[[BLOCK:.*]] = gpu.block_id x
//      GPU:   %[[GRID:.*]] = gpu.grid_dim x
//      GPU:   scf.for %{{.*}} = %[[BLOCK]] to %arg1 step %[[GRID]]
//      GPU:     vector.load {{.*}} {alignment = 16 : i64}

//      NVVM: llvm.func @kernel_0(%arg0: i64, %arg1: i64, %arg2: !llvm.ptr, %arg3: !llvm.ptr, %arg4: !llvm.ptr)
// NVVM-SAME:   nvvm.kernel
//  NVVM-NOT:   unrealized_conversion_cast
//      NVVM:   nvvm.shfl.sync bfly

// OLD: .target sm_80

// PTX: .target sm_90
// PTX: .visible .entry kernel_0(
// PTX: .maxntid 256
// PTX: ld.global.v4

// EARLY: expected one gpu.module; run --linalg-to-nvvm first

!x = !trace.tensor<[512, 1024], f32, [1024, 1]>
!v = !trace.tensor<[512, 1024], f32>
!line = !trace.tensor<[512], f32>
trace.graph @normalize_rows(%x: !x) {
  %0 = trace.reduce sum %x over [1] : !x -> !line
  %1 = trace.reindex %0[d0] : !line -> !v
  %2 = trace.div %x, %1 : (!x, !v) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}
