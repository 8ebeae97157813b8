// RUN: tenfold-opt %s --split-input-file -p optimize | filecheck %s

// CHECK-LABEL: @constant_branch(
// CHECK-NEXT: %t = nn.tanh %x
// CHECK-NEXT: func.return %t
func.func @constant_branch(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %no = nn.constant i1[false]
  %y = nn.if %no then() {
    nn.guard n <= 1
    nn.yield %x
  } otherwise() {
    %t = nn.tanh %x
    nn.yield %t
  }
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// A branch may reuse a value from outside, but not one from the other branch.
// CHECK-LABEL: @branch_on_data(
// CHECK-NEXT: %outer = nn.exp %x
// CHECK-NEXT: nn.if %flag
// CHECK-NEXT: %m = nn.silu %outer
// CHECK-NEXT: nn.yield %m
// CHECK-NEXT: otherwise
// CHECK-NEXT: %again = nn.silu %outer
func.func @branch_on_data(%x: !nn.tensor<[n], f32>, %flag: !nn.tensor<[], i1>)
    -> !nn.tensor<[n], f32> {
  %outer = nn.exp %x
  %y = nn.if %flag then() {
    %inner = nn.exp %x
    %s = nn.sigmoid %outer
    %m = nn.mul %s, %inner
    nn.yield %m
  } otherwise() {
    %again = nn.silu %outer
    nn.yield %again
  }
  func.return %y : !nn.tensor<[n], f32>
}
