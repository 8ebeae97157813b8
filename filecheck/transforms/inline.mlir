// RUN: tenfold-opt %s -p inline --split-input-file --verify-roundtrip | filecheck %s

// Each call has its own sizes, and brings the callee's guards.
// CHECK-LABEL: @two_sizes
// CHECK-NEXT:    nn.guard a mod 2 == 0 {reason = "odd"}
// CHECK-NEXT:    nn.guard b mod 2 == 0 {reason = "odd"}
// CHECK-NEXT:    nn.reshape %x {shape = [2, a floordiv 2]}
// CHECK-NEXT:    nn.reshape %y {shape = [2, b floordiv 2]}
// CHECK-NOT:   @halves
func.func @two_sizes(%x: !nn.tensor<[a], f32>, %y: !nn.tensor<[b], f32>) -> (!nn.tensor<[2, a floordiv 2], f32>, !nn.tensor<[2, b floordiv 2], f32>) {
  %p = func.call @halves(%x) : (!nn.tensor<[a], f32>) -> !nn.tensor<[2, a floordiv 2], f32>
  %q = func.call @halves(%y) : (!nn.tensor<[b], f32>) -> !nn.tensor<[2, b floordiv 2], f32>
  func.return %p, %q : !nn.tensor<[2, a floordiv 2], f32>, !nn.tensor<[2, b floordiv 2], f32>
}
func.func private @halves(%v: !nn.tensor<[b], f32>) -> !nn.tensor<[2, b floordiv 2], f32> {
  nn.guard b mod 2 == 0 {reason = "odd"}
  %h = nn.reshape %v {shape = [2, b floordiv 2]}
  func.return %h : !nn.tensor<[2, b floordiv 2], f32>
}

// -----

// What the callee's signature requires becomes a guard. A public function stays.
// CHECK-LABEL: @main
// CHECK-NEXT:    nn.guard b == a {reason = "{{.*}}func.call @sum: argument 1 must have a size of a, not b"}
// CHECK:         nn.add
// CHECK:       func.func @sum
func.func @main(%x: !nn.tensor<[a], f32>, %y: !nn.tensor<[b], f32>) -> !nn.tensor<[a], f32> {
  %s = func.call @sum(%x, %y) : (!nn.tensor<[a], f32>, !nn.tensor<[b], f32>) -> !nn.tensor<[a], f32>
  func.return %s : !nn.tensor<[a], f32>
}
func.func @sum(%u: !nn.tensor<[n], f32>, %v: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %s = nn.add %u, %v
  func.return %s : !nn.tensor<[n], f32>
}
