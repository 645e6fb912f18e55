// RUN: trace-opt %s --split-input-file --verify-diagnostics --convert-frame-to-llvm | FileCheck %s

// A failed guard returns the address of the slot that it blames.
// CHECK-LABEL: llvm.func @guard
// CHECK-SAME: (%{{.*}}: !llvm.ptr, %[[TABLE:.*]]: !llvm.ptr, %{{.*}}: !llvm.ptr, %[[OBJECT:.*]]: !llvm.ptr) -> !llvm.ptr
// CHECK: llvm.getelementptr %[[OBJECT]][8]
// CHECK: llvm.getelementptr %[[TABLE]][8]
// CHECK: %[[SAME:.*]] = llvm.icmp "eq"
// CHECK: llvm.cond_br %[[SAME]], ^{{.*}}, ^[[FAILED:.*]]
// CHECK: ^[[FAILED]]:
// CHECK: %[[BLAMED:.*]] = llvm.getelementptr %[[TABLE]][16]
// CHECK: llvm.br ^{{.*}}(%[[BLAMED]] : !llvm.ptr)
trace.frame @guard {
^bb0(%object: !trace.word):
  %type = trace.field "type" of %object at 8
  %expected = trace.slot 1 "Linear"
  trace.expect "has the type" %type is %expected blame 2
}

// -----

// The version is forgotten before the guards run, and remembered only after them.
// CHECK-LABEL: llvm.func @cached
// CHECK: %[[NARROW:.*]] = llvm.load %{{.*}} : !llvm.ptr -> i32
// CHECK: %[[VERSION:.*]] = llvm.inttoptr %[[NARROW]]
// CHECK: llvm.icmp "eq" %[[VERSION]]
// CHECK: llvm.icmp "ne" %[[VERSION]]
// CHECK: llvm.return
// CHECK: llvm.store
// CHECK: llvm.call
// CHECK: llvm.store %[[VERSION]]
trace.frame @cached {
^bb0(%type: !trace.word):
  %version = trace.field "version" of %type at 384 narrow
  trace.unless_cached %version in 1 {
    %found = trace.invoke "type attribute" helper 2(%type)
    trace.expect "is absent" %found is null blame 2
  }
}

// -----

// CHECK-LABEL: llvm.func @callee
trace.frame @callee {
^bb0(%object: !trace.word):
}

// The callee sees its own part of the table. An effect and the exit take arrays.
// CHECK-LABEL: llvm.func @entry
// CHECK-SAME: (%[[CONTEXT:.*]]: !llvm.ptr, %[[TABLE:.*]]: !llvm.ptr, %[[HELPERS:.*]]: !llvm.ptr, %[[STATE:.*]]: !llvm.ptr)
// CHECK: %[[ARRAY:.*]] = llvm.alloca
// CHECK: %[[PART:.*]] = llvm.getelementptr %[[TABLE]][40]
// CHECK: llvm.call @callee(%[[CONTEXT]], %[[PART]], %[[HELPERS]], %[[STATE]])
// CHECK: llvm.getelementptr %[[HELPERS]][88]
// CHECK: %[[MADE:.*]] = llvm.call %{{.*}}(%[[CONTEXT]], %[[ARRAY]], %{{.*}})
// CHECK: llvm.store %[[MADE]]
// CHECK: llvm.getelementptr %[[HELPERS]][96]
// CHECK-NOT: trace.
trace.frame @entry {
^bb0(%state: !trace.word):
  trace.inspect @callee(%state) from 5
  %made = trace.effect "build_tuple" helper 11(%state, %state)
  trace.exit "return" helper 12(%made)
}

// -----

trace.frame @holds_a_tensor {
^bb0(%state: !trace.word):
  // expected-error @below {{does not belong in a trace.frame}}
  %0 = trace.undefined : !trace.tensor<[2], f32>
}
