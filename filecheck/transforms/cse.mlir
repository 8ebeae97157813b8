// RUN: tenfold-opt %s --split-input-file -p cse | filecheck %s

// CHECK-LABEL: @commuted_operands(
// CHECK-NEXT: %a = nn.add %x, %z
// CHECK-NEXT: %y = nn.mul %a, %a
// CHECK-NEXT: func.return %y
func.func @commuted_operands(%x: !nn.tensor<[n], f32>, %z: !nn.tensor<[n], f32>)
    -> !nn.tensor<[n], f32> {
  %a = nn.add %x, %z
  %b = nn.add %z, %x
  %y = nn.mul %a, %b
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @order_and_parameters_matter(
// CHECK-NEXT: %a = nn.sub %x, %z
// CHECK-NEXT: %b = nn.sub %z, %x
// CHECK-NEXT: %c = nn.softmax %a {axis = 0}
// CHECK-NEXT: %d = nn.softmax %a {axis = 1}
// CHECK-NEXT: func.return %b, %c, %d
func.func @order_and_parameters_matter(%x: !nn.tensor<[n, n], f32>, %z: !nn.tensor<[n, n], f32>)
    -> (!nn.tensor<[n, n], f32>, !nn.tensor<[n, n], f32>, !nn.tensor<[n, n], f32>) {
  %a = nn.sub %x, %z
  %b = nn.sub %z, %x
  %c = nn.softmax %a {axis = 0}
  %d = nn.softmax %a {axis = 1}
  func.return %b, %c, %d : !nn.tensor<[n, n], f32>, !nn.tensor<[n, n], f32>, !nn.tensor<[n, n], f32>
}

// -----

// CHECK-LABEL: @zeros_of_either_sign_differ(
// CHECK-NEXT: %a = nn.constant f32[0.0]
// CHECK-NEXT: %b = nn.constant f32[-0.0]
// CHECK-NEXT: func.return %a, %b, %a
func.func @zeros_of_either_sign_differ()
    -> (!nn.tensor<[], f32>, !nn.tensor<[], f32>, !nn.tensor<[], f32>) {
  %a = nn.constant f32[0.0]
  %b = nn.constant f32[-0.0]
  %c = nn.constant f32[0.0]
  func.return %a, %b, %c : !nn.tensor<[], f32>, !nn.tensor<[], f32>, !nn.tensor<[], f32>
}
