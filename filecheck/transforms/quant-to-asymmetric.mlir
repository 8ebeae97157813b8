// RUN: tenfold-opt %s --split-input-file -p quant-to-asymmetric | filecheck %s

// CHECK-LABEL: @through_moves(
// CHECK-NEXT: nn.quant_cast %x {to = ui8, quantization = <scale = 0.5, zero_point = 128>}
// CHECK-NEXT: nn.reshape {{.*}} quant<ui8, 0.5, 128>>
// CHECK-NEXT: nn.slice {{.*}} quant<ui8, 0.5, 128>>
// CHECK-NEXT: nn.tile {{.*}} quant<ui8, 0.5, 128>>
// CHECK-NEXT: nn.quant_cast {{.*}} {to = f32}
// CHECK-NEXT: func.return
func.func @through_moves(%x: !nn.tensor<[4], f32>) -> !nn.tensor<[2, 3], f32> {
  %s = nn.constant f32[0.5]
  %z = nn.constant i8[0]
  %q = nn.quantize %x, %s, %z
  %u = nn.reshape %q {shape = [1, 4]}
  %c = nn.slice %u {axis = 1, start = 1, size = 3}
  %t = nn.tile %c {repeats = [2, 1]}
  %y = nn.dequantize %t, %s, %z
  func.return %y : !nn.tensor<[2, 3], f32>
}

// -----

// CHECK-LABEL: @signature_and_weights_stay(%q: !nn.tensor<[n, 8], quant<i8, 0.5, -3>>)
// CHECK-NEXT: %w = nn.weight "w" : 8x16xi8
// CHECK-NEXT: %[[U:.*]] = nn.quant_cast %q {to = ui8, quantization = <scale = 0.5, zero_point = 125>}
// CHECK-NEXT: %y = nn.integer_matmul %[[U]], %w
// CHECK-NEXT: %[[T:.*]] = nn.transpose %[[U]]
// CHECK-NEXT: %t = nn.quant_cast %[[T]] {to = i8, quantization = <scale = 0.5, zero_point = -3>}
// CHECK-NEXT: func.return %y, %t
func.func @signature_and_weights_stay(%q: !nn.tensor<[n, 8], quant<i8, 0.5, -3>>)
    -> (!nn.tensor<[n, 16], i32>, !nn.tensor<[8, n], quant<i8, 0.5, -3>>) {
  %w = nn.weight "w" : 8x16xi8
  %y = nn.integer_matmul %q, %w
  %t = nn.transpose %q {perm = [1, 0]}
  func.return %y, %t : !nn.tensor<[n, 16], i32>, !nn.tensor<[8, n], quant<i8, 0.5, -3>>
}

// -----

// CHECK-LABEL: @a_shared_constant_shifts_once(
// CHECK: %[[C:.*]] = nn.weight quant_cast({{.*}} : !nn.tensor<[128], quant<ui8, 0.5, 128>>
// CHECK-NOT: nn.weight
// CHECK: nn.concat %{{.*}}, %[[C]]
// CHECK-NOT: nn.weight
// CHECK: nn.concat %[[C]], %
func.func @a_shared_constant_shifts_once(%x: !nn.tensor<[2], f32>)
    -> (!nn.tensor<[130], f32>, !nn.tensor<[130], f32>) {
  %w = nn.weight "w" : 128xi8
  %c = nn.storage_cast %w {quantization = <scale = 0.5, zero_point = 0>}
  %q = nn.quant_cast %x {to = i8, quantization = <scale = 0.5, zero_point = 0>}
  %a = nn.concat %q, %c {axis = 0}
  %b = nn.concat %c, %q {axis = 0}
  %f = nn.quant_cast %a {to = f32}
  %g = nn.quant_cast %b {to = f32}
  func.return %f, %g : !nn.tensor<[130], f32>, !nn.tensor<[130], f32>
}
