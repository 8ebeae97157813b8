// RUN: not tenfold-opt %s --split-input-file 2>&1 | filecheck %s --strict-whitespace

func.func @first(%x: !nn.tensor<[n], f32>) {
  %y = nn.sofmax %x {axis = 0}
  func.return
}
// CHECK:error: {{.*}}diagnostics.mlir:4:8: there is no op 'nn.sofmax'; did you mean 'nn.softmax'?
// CHECK-NEXT:    4 |   %y = nn.sofmax %x {axis = 0}
// CHECK-NEXT:      |        ^

// -----

func.func @second(%x: !nn.tensor<[n], f32>) {
  %y = nn.add %x  // The error is here, though only the next line shows it.
  func.return
}
// CHECK-NEXT:error: {{.*}}diagnostics.mlir:14:17: expected the operand 'rhs'
