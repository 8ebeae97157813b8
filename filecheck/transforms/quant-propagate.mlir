// RUN: tenfold-opt %s --split-input-file -p quant-propagate | filecheck %s

// CHECK-LABEL: @moves_keep_the_parameters(
// CHECK-NEXT: nn.quant_cast %x {to = i8, quantization = <scale = 0.5, zero_point = -3>}
// CHECK-NEXT: nn.transpose {{.*}} quant<i8, 0.5, -3>>
// CHECK-NEXT: nn.pad {{.*}} quant<i8, 0.5, -3>>
// CHECK-NEXT: nn.pool {{.*}} quant<i8, 0.5, -3>>
// CHECK-NEXT: nn.quant_cast {{.*}} {to = f32}
// CHECK-NEXT: func.return
func.func @moves_keep_the_parameters(%x: !nn.tensor<[n, 4, 6], f32>) -> !nn.tensor<[n, 6, 4], f32> {
  %s = nn.constant f32[0.5]
  %z = nn.constant i8[-3]
  %q = nn.quantize %x, %s, %z
  %a = nn.dequantize %q, %s, %z
  %t = nn.transpose %a {perm = [0, 2, 1]}
  %p = nn.pad %t {before = [0, 0, 1], after = [0, 0, 0]}
  %m = nn.pool %p {kind = max, window = <kernel = [2]>}
  %r = nn.quantize %m, %s, %z
  %y = nn.dequantize %r, %s, %z
  func.return %y : !nn.tensor<[n, 6, 4], f32>
}

// -----

// CHECK-LABEL: @concat_requantizes_what_disagrees(
// CHECK-NEXT: %[[B:.*]] = nn.quant_cast %b {to = i8, quantization = <scale = 0.5, zero_point = 0>}
// CHECK-NEXT: %y = nn.concat %a, %[[B]] {axis = 0} : !nn.tensor<[5], quant<i8, 0.5, 0>>
// CHECK-NEXT: func.return %y
func.func @concat_requantizes_what_disagrees(%a: !nn.tensor<[2], quant<i8, 0.5, 0>>,
    %b: !nn.tensor<[3], quant<ui8, 0.25, 9>>) -> !nn.tensor<[5], quant<i8, 0.5, 0>> {
  %f = nn.quant_cast %a {to = f32}
  %g = nn.quant_cast %b {to = f32}
  %c = nn.concat %f, %g {axis = 0}
  %y = nn.quant_cast %c {to = i8, quantization = <scale = 0.5, zero_point = 0>}
  func.return %y : !nn.tensor<[5], quant<i8, 0.5, 0>>
}

// -----

// Plain integers are padded with 0, and quantized ones with the zero point.
// CHECK-LABEL: @padding_of_integers(
// CHECK-NEXT: %i = nn.storage_cast %q
// CHECK-NEXT: %p = nn.pad %i {{.*}} : !nn.tensor<[3], i8>
func.func @padding_of_integers(%q: !nn.tensor<[2], quant<i8, 0.5, 7>>)
    -> !nn.tensor<[3], quant<i8, 0.5, 7>> {
  %i = nn.storage_cast %q
  %p = nn.pad %i {before = [1], after = [0]}
  %y = nn.storage_cast %p {quantization = <scale = 0.5, zero_point = 7>}
  func.return %y : !nn.tensor<[3], quant<i8, 0.5, 7>>
}

// -----

// CHECK-LABEL: @no_type_holds_these(
// CHECK: %a = nn.quantize %x, %each
// CHECK-NEXT: %b = nn.quantize %x, %computed
// CHECK-NEXT: %c = nn.quantize %x, %negative
func.func @no_type_holds_these(%x: !nn.tensor<[n, 2], f32>, %computed: !nn.tensor<[], f32>)
    -> (!nn.tensor<[n, 2], i8>, !nn.tensor<[n, 2], i8>, !nn.tensor<[n, 2], i8>) {
  %each = nn.constant 2xf32[0.5, 0.25]
  %negative = nn.constant f32[-0.5]
  %z = nn.constant i8[0]
  %a = nn.quantize %x, %each, %z
  %b = nn.quantize %x, %computed, %z
  %c = nn.quantize %x, %negative, %z
  func.return %a, %b, %c : !nn.tensor<[n, 2], i8>, !nn.tensor<[n, 2], i8>, !nn.tensor<[n, 2], i8>
}
