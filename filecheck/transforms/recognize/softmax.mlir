// RUN: tenfold-opt %s --split-input-file -p recognize | filecheck %s

// CHECK-LABEL: @softmax(
// CHECK-NEXT: %y = nn.softmax %x {axis = 1}
// CHECK-NEXT: func.return %y
func.func @softmax(%x: !nn.tensor<[n, 4], f32>) -> !nn.tensor<[n, 4], f32> {
  %peak = nn.reduce %x {kind = max, axes = [1]}
  %shifted = nn.sub %x, %peak
  %weights = nn.exp %shifted
  %total = nn.reduce %weights {kind = sum, axes = [1]}
  %y = nn.div %weights, %total
  func.return %y : !nn.tensor<[n, 4], f32>
}

// -----

// CHECK-LABEL: @log_softmax(
// CHECK-NEXT: %y = nn.log_softmax %x {axis = 1}
// CHECK-NEXT: func.return %y
func.func @log_softmax(%x: !nn.tensor<[n, 4], f32>) -> !nn.tensor<[n, 4], f32> {
  %peak = nn.reduce %x {kind = max, axes = [1]}
  %shifted = nn.sub %x, %peak
  %weights = nn.exp %shifted
  %total = nn.reduce %weights {kind = sum, axes = [1]}
  %log = nn.log %total
  %y = nn.sub %shifted, %log
  func.return %y : !nn.tensor<[n, 4], f32>
}

// -----

// CHECK-LABEL: @a_sum_over_another_axis(
// CHECK: %y = nn.div
func.func @a_sum_over_another_axis(%x: !nn.tensor<[n, 4], f32>) -> !nn.tensor<[n, 4], f32> {
  %peak = nn.reduce %x {kind = max, axes = [1]}
  %shifted = nn.sub %x, %peak
  %weights = nn.exp %shifted
  %total = nn.reduce %weights {kind = sum, axes = [0]}
  %y = nn.div %weights, %total
  func.return %y : !nn.tensor<[n, 4], f32>
}
