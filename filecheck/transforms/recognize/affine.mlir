// RUN: tenfold-opt %s --split-input-file -p recognize | filecheck %s

// CHECK-LABEL: @bias_of_a_matmul(
// CHECK-NEXT: %bias = nn.constant 2xf32[1.0, 2.0]
// CHECK-NEXT: %y = nn.matmul %x, %w, bias %bias
// CHECK-NEXT: func.return %y
func.func @bias_of_a_matmul(%x: !nn.tensor<[n, 4], f32>, %w: !nn.tensor<[4, 2], f32>)
    -> !nn.tensor<[n, 2], f32> {
  %bias = nn.constant 2xf32[1.0, 2.0]
  %m = nn.matmul %x, %w
  %y = nn.add %bias, %m
  func.return %y : !nn.tensor<[n, 2], f32>
}

// -----

// CHECK-LABEL: @batch_norm_after_a_conv(
// CHECK: %0 = nn.weight div("w" : 2x3x11xf32, 2x1x1xf32[2.0, 4.0])
// CHECK-NEXT: %1 = nn.constant 2xf32[4.5, 5.5]
// CHECK-NEXT: %y = nn.conv %x, %0, bias %1 {window = <kernel = [11], pads = [5, 5]>}
// CHECK-NEXT: func.return %y
func.func @batch_norm_after_a_conv(%x: !nn.tensor<[n, 3, l], f32>) -> !nn.tensor<[n, 2, l], f32> {
  %w = nn.weight "w" : 2x3x11xf32
  %mean = nn.constant 2x1xf32[1.0, 2.0]
  %deviation = nn.constant 2x1xf32[2.0, 4.0]
  %beta = nn.constant 1x2x1xf32[5.0, 6.0]
  %c = nn.conv %x, %w {window = <kernel = [11], pads = [5, 5]>}
  %d = nn.sub %c, %mean
  %s = nn.div %d, %deviation
  %y = nn.add %s, %beta
  func.return %y : !nn.tensor<[n, 2, l], f32>
}

// -----

// CHECK-LABEL: @a_shared_filter_is_not_changed(
// CHECK: %w = nn.constant 1x1x1xf32[3.0]
// CHECK-NEXT: %0 = nn.constant 1x1x1xf32[6.0]
// CHECK-NEXT: %y = nn.conv %x, %0 {window = <kernel = [1]>}
// CHECK-NEXT: %z = nn.conv %x, %w {window = <kernel = [1], strides = [2]>}
// CHECK-NEXT: func.return %y, %z
func.func @a_shared_filter_is_not_changed(%x: !nn.tensor<[n, 1, l], f32>)
    -> (!nn.tensor<[n, 1, l], f32>, !nn.tensor<[n, 1, (l + 1) floordiv 2], f32>) {
  %w = nn.constant 1x1x1xf32[3.0]
  %two = nn.constant f32[2.0]
  %a = nn.conv %x, %w {window = <kernel = [1]>}
  %y = nn.mul %a, %two
  %z = nn.conv %x, %w {window = <kernel = [1], strides = [2]>}
  func.return %y, %z : !nn.tensor<[n, 1, l], f32>, !nn.tensor<[n, 1, (l + 1) floordiv 2], f32>
}

// -----

// CHECK-LABEL: @a_constant_along_the_width(
// CHECK: nn.add
func.func @a_constant_along_the_width(
    %x: !nn.tensor<[n, 2, 2], f32>, %w: !nn.tensor<[2, 2, 1], f32>
) -> !nn.tensor<[n, 2, 2], f32> {
  %c = nn.constant 2xf32[1.0, 2.0]
  %a = nn.conv %x, %w {window = <kernel = [1]>}
  %y = nn.add %a, %c
  func.return %y : !nn.tensor<[n, 2, 2], f32>
}

// -----

// CHECK-LABEL: @the_result_is_also_returned(
// CHECK: nn.add
func.func @the_result_is_also_returned(%x: !nn.tensor<[n, 4], f32>, %w: !nn.tensor<[4, 2], f32>)
    -> (!nn.tensor<[n, 2], f32>, !nn.tensor<[n, 2], f32>) {
  %bias = nn.constant 2xf32[1.0, 2.0]
  %m = nn.matmul %x, %w
  %y = nn.add %m, %bias
  func.return %y, %m : !nn.tensor<[n, 2], f32>, !nn.tensor<[n, 2], f32>
}

// -----

// CHECK-LABEL: @a_constant_minus_the_result(
// CHECK: nn.sub
func.func @a_constant_minus_the_result(%x: !nn.tensor<[n, 4], f32>, %w: !nn.tensor<[4, 2], f32>)
    -> !nn.tensor<[n, 2], f32> {
  %bias = nn.constant 2xf32[1.0, 2.0]
  %m = nn.matmul %x, %w
  %y = nn.sub %bias, %m
  func.return %y : !nn.tensor<[n, 2], f32>
}

// -----

// CHECK-LABEL: @division_by_zero(
// CHECK: nn.div
func.func @division_by_zero(%x: !nn.tensor<[n, 2], f32>) -> !nn.tensor<[n, 2], f32> {
  %w = nn.constant 2x2xf32[1.0, -1.0, 2.0, 3.0]
  %zeros = nn.constant 2xf32[0.0, 1.0]
  %m = nn.matmul %x, %w
  %y = nn.div %m, %zeros
  func.return %y : !nn.tensor<[n, 2], f32>
}

// -----

// The weights would overflow, where the result does not.
// CHECK-LABEL: @a_huge_scale(
// CHECK: nn.mul
func.func @a_huge_scale(%x: !nn.tensor<[n, 1], f32>) -> !nn.tensor<[n, 1], f32> {
  %w = nn.constant 1x1xf32[4.0]
  %huge = nn.constant 1x1xf32[1e+38]
  %m = nn.matmul %x, %w
  %y = nn.mul %m, %huge
  func.return %y : !nn.tensor<[n, 1], f32>
}
