// RUN: trace-opt %s --trace-to-llvm -o %t
// RUN: FileCheck %s < %t --implicit-check-not='{{ (trace|linalg|arith|math|memref|scf|vector)\.}}' \
// RUN:   --implicit-check-not='{{unrealized_conversion_cast|llvm.intr.exp|@expf}}'
// RUN: trace-opt %s --convert-trace-to-linalg | trace-opt --linalg-to-llvm | diff - %t

!x = !trace.tensor<[s0, 64], f32, [64, 1]>
!v = !trace.tensor<[s0, 64], f32>
!rows = !trace.tensor<[s0], f32>
// The pipeline targets the host, so the vectors have any width.
// CHECK-LABEL: llvm.func @graph({{.*}}) -> i32
//       CHECK: llvm.func @kernel_0(%{{.*}}: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64, %{{.*}}: !llvm.ptr)
//       CHECK:   llvm.fdiv %{{.*}} : vector<{{[0-9]+}}xf32>
trace.graph @graph(%x: !x) {
  trace.guard nonnegative <s0 - 3>
  %0 = trace.exp %x : (!x) -> !v
  %1 = trace.reduce sum %0 over [1] : !v -> !rows
  %2 = trace.reindex %1[d0] : !rows -> !v
  %3 = trace.div %0, %2 : (!v, !v) -> !v
  %4 = trace.materialize %3 : !v -> !x
  %5 = trace.call "aten::cumsum"(%4) [tensor 0, 1, none] : (!x) -> !x
  trace.return(%5) [tensor 0] : !x
}
