// Plain xdsl-opt finds our dialects and passes, and verifies our ops.
// RUN: xdsl-opt %s -p tenfold-cse --split-input-file --verify-diagnostics | filecheck %s

// CHECK:      %a = nn.relu %x
// CHECK-NEXT: nn.add %a, %a
func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %a = nn.relu %x
  %b = nn.relu %x
  %y = nn.add %a, %b
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK: nn.relu: the result is !nn.tensor<[n], f32>, not !nn.tensor<[4], f32>
func.func @main(%x: !nn.tensor<[n], f32>) {
  %a = nn.relu %x : !nn.tensor<[4], f32>
  func.return
}
