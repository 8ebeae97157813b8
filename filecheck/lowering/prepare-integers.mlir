// RUN: tenfold-opt %s --split-input-file -p 'prepare-integers{target="x86-64-v3"}' | filecheck %s

// CHECK-LABEL: @narrow_once_centred(
// CHECK: %[[W:.*]] = nn.weight {{.*}} : !nn.tensor<[2, 2], i8>
// CHECK-NEXT: nn.integer_matmul %x, %[[W]] {narrow = true}
func.func @narrow_once_centred(%x: !nn.tensor<[m, 2], ui8>) -> !nn.tensor<[m, 2], i32> {
  %w = nn.constant 2x2xui8[64, 192, 128, 130]
  %z = nn.constant ui8[128]
  %y = nn.integer_matmul %x, %w, weight_zero %z
  func.return %y : !nn.tensor<[m, 2], i32>
}

// -----

// CHECK-LABEL: @nine_bits(
// CHECK: %[[W:.*]] = nn.weight {{.*}} : !nn.tensor<[2, 2], i16>
// CHECK-NEXT: nn.integer_matmul %x, %[[W]] :
func.func @nine_bits(%x: !nn.tensor<[m, 2], ui8>) -> !nn.tensor<[m, 2], i32> {
  %w = nn.constant 2x2xi8[127, 0, -128, 0]
  %z = nn.constant 2xi8[-1, 0]
  %y = nn.integer_matmul %x, %w, weight_zero %z
  func.return %y : !nn.tensor<[m, 2], i32>
}

// -----

// CHECK-LABEL: @a_false_promise_is_withdrawn(
// CHECK: %[[U:.*]] = nn.quant_cast %x {to = ui8, quantization = <scale = 0.5, zero_point = 128>}
// CHECK-NEXT: nn.integer_matmul %[[U]], %w :
func.func @a_false_promise_is_withdrawn(%x: !nn.tensor<[m, 2], f32>) -> !nn.tensor<[m, 2], i32> {
  %w = nn.constant 2x2xi8[65, 0, 64, 0]
  %q = nn.quant_cast %x {to = i8, quantization = <scale = 0.5, zero_point = 0>}
  %y = nn.integer_matmul %q, %w {narrow = true}
  func.return %y : !nn.tensor<[m, 2], i32>
}
