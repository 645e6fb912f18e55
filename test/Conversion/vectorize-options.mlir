// RUN: trace-opt %s --verify-diagnostics --trace-vectorize=vector-bits=64
// RUN: trace-opt %s --verify-diagnostics --trace-vectorize=vector-bits=384

// expected-error @+1 {{expected vector-bits to be a power of two from 128, found}}
module {}
