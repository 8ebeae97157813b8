// RUN: tenfold-opt %s --split-input-file -p quant-fuse | filecheck %s

// CHECK-LABEL: @conv_per_channel(
// CHECK: %[[SUMS:.*]] = nn.integer_conv %q, %w {window = <kernel = [3], pads = [1, 1]>}
// CHECK-DAG: %[[SCALE:.*]] = nn.constant 2x1xf32[0.125, 1.0]
// CHECK: %[[Y:.*]] = nn.dequantize %[[SUMS]], %[[SCALE]],
// CHECK: nn.add %[[Y]],
// CHECK-NOT: nn.conv
func.func @conv_per_channel(%q: !nn.tensor<[n, 32, 9], quant<i8, 0.5, -3>>,
    %bias: !nn.tensor<[2], f32>) -> !nn.tensor<[n, 2, 9], f32> {
  %w = nn.weight "w" : 2x32x3xi8
  %s = nn.constant 2x1x1xf32[0.25, 2.0]
  %z = nn.constant 2x1x1xi8[0, 0]
  %f = nn.dequantize %w, %s, %z
  %a = nn.quant_cast %q {to = f32}
  %y = nn.conv %a, %f, bias %bias {window = <kernel = [3], pads = [1, 1]>}
  func.return %y : !nn.tensor<[n, 2, 9], f32>
}

// -----

// CHECK-LABEL: @two_activations(
// CHECK-DAG: %[[Z:.*]] = nn.constant ui8[9]
// CHECK-DAG: %[[B:.*]] = nn.storage_cast %b
// CHECK: nn.integer_matmul %a, %[[B]], weight_zero %[[Z]]
func.func @two_activations(%a: !nn.tensor<[m, 64], quant<i8, 0.5, 0>>,
    %b: !nn.tensor<[64, n], quant<ui8, 0.25, 9>>) -> !nn.tensor<[m, n], f32> {
  %f = nn.quant_cast %a {to = f32}
  %g = nn.quant_cast %b {to = f32}
  %y = nn.matmul %f, %g
  func.return %y : !nn.tensor<[m, n], f32>
}

// -----

// CHECK-LABEL: @sums_might_overflow(
// CHECK: %y = nn.matmul
func.func @sums_might_overflow(%a: !nn.tensor<[2, k], quant<i8, 0.5, 0>>,
    %b: !nn.tensor<[k, 2], quant<i8, 0.5, 0>>) -> !nn.tensor<[2, 2], f32> {
  %f = nn.quant_cast %a {to = f32}
  %g = nn.quant_cast %b {to = f32}
  %y = nn.matmul %f, %g
  func.return %y : !nn.tensor<[2, 2], f32>
}

// -----

// CHECK-LABEL: @scaled_along_the_depth(
// CHECK: %y = nn.matmul
func.func @scaled_along_the_depth(%q: !nn.tensor<[m, 2], quant<i8, 0.5, 0>>)
    -> !nn.tensor<[m, 64], f32> {
  %w = nn.weight "w" : 2x64xi8
  %s = nn.constant 2x1xf32[0.25, 2.0]
  %z = nn.constant i8[0]
  %f = nn.dequantize %w, %s, %z
  %a = nn.quant_cast %q {to = f32}
  %y = nn.matmul %a, %f
  func.return %y : !nn.tensor<[m, 64], f32>
}

// -----

// CHECK-LABEL: @imported_as_integers(
// CHECK-NEXT: %y = nn.integer_matmul %q, %w :
func.func @imported_as_integers(%q: !nn.tensor<[m, 2], quant<i8, 0.5, 4>>,
    %w: !nn.tensor<[2, 3], i8>) -> !nn.tensor<[m, 3], i32> {
  %z = nn.constant i8[4]
  %i = nn.storage_cast %q
  %y = nn.integer_matmul %i, %w, zero_point %z
  func.return %y : !nn.tensor<[m, 3], i32>
}
