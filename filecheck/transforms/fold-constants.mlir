// RUN: tenfold-opt %s --split-input-file -p fold-constants | filecheck %s

// CHECK-LABEL: @tile(
// CHECK-NEXT: %y = nn.constant 2x4xi32[1, 2, 1, 2, 1, 2, 1, 2]
// CHECK-NEXT: func.return %y
func.func @tile() -> !nn.tensor<[2, 4], i32> {
  %x = nn.constant 2xi32[1, 2]
  %y = nn.tile %x {repeats = [2, 2]}
  func.return %y : !nn.tensor<[2, 4], i32>
}

// -----

// CHECK-LABEL: @floats_too(
// CHECK-NEXT: %y = nn.constant f32[4.0]
// CHECK-NEXT: func.return %y
func.func @floats_too() -> !nn.tensor<[], f32> {
  %x = nn.constant i64[16]
  %real = nn.cast %x {to = f32}
  %y = nn.sqrt %real
  func.return %y : !nn.tensor<[], f32>
}

// -----

// CHECK-LABEL: @static_sizes_only(
// CHECK-NEXT: %s = nn.shape %z
// CHECK-NEXT: %middle = nn.constant 1xi64[5]
// CHECK-NEXT: %last = nn.constant 1xi64[7]
// CHECK-NEXT: %first = nn.slice %s {axis = 0, start = 0, size = 1}
// CHECK-NEXT: func.return %middle, %last, %first
func.func @static_sizes_only(%z: !nn.tensor<[n, 5, 7], f32>)
    -> (!nn.tensor<[1], i64>, !nn.tensor<[1], i64>, !nn.tensor<[1], i64>) {
  %s = nn.shape %z
  %middle = nn.slice %s {axis = 0, start = 1, size = 1}
  %last = nn.slice %s {axis = 0, start = 2, size = 1}
  %first = nn.slice %s {axis = 0, start = 0, size = 1}
  func.return %middle, %last, %first : !nn.tensor<[1], i64>, !nn.tensor<[1], i64>, !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @repeats_from_a_shape(
// CHECK-NEXT: %y = nn.tile %x {repeats = [1, 5]}
// CHECK-NEXT: func.return %y
func.func @repeats_from_a_shape(%x: !nn.tensor<[1, 1], f32>, %z: !nn.tensor<[n, 5, 7], f32>)
    -> !nn.tensor<[1, 5], f32> {
  %s = nn.shape %z
  %sizes = nn.slice %s {axis = 0, start = 1, size = 1}
  %one = nn.constant 1xi64[1]
  %repeats = nn.concat %one, %sizes {axis = 0}
  %y = nn.tile %x, sources %repeats {repeats = [1, 5]}
  func.return %y : !nn.tensor<[1, 5], f32>
}

// -----

// CHECK-LABEL: @weights_become_recipes(
// CHECK-NEXT: %w = nn.weight "w" : 16x8xf32
// CHECK-NEXT: %y = nn.weight mul(transpose("w" : 16x8xf32) {perm = [1, 0]}, f32[2.0])
// CHECK-NEXT: func.return %y, %w
func.func @weights_become_recipes() -> (!nn.tensor<[8, 16], f32>, !nn.tensor<[16, 8], f32>) {
  %w = nn.weight "w" : 16x8xf32
  %two = nn.constant f32[2.0]
  %t = nn.transpose %w {perm = [1, 0]}
  %y = nn.mul %t, %two
  func.return %y, %w : !nn.tensor<[8, 16], f32>, !nn.tensor<[16, 8], f32>
}

// -----

// CHECK-LABEL: @small_never_becomes_large(
// CHECK-NEXT: %x = nn.constant 2xf32[1.0, 2.0]
// CHECK-NEXT: %y = nn.tile %x {repeats = [100, 1]}
// CHECK-NEXT: func.return %y
func.func @small_never_becomes_large() -> !nn.tensor<[100, 2], f32> {
  %x = nn.constant 2xf32[1.0, 2.0]
  %y = nn.tile %x {repeats = [100, 1]}
  func.return %y : !nn.tensor<[100, 2], f32>
}

// -----

// CHECK-LABEL: @a_large_weight_is_not_widened(
// CHECK-NEXT: %half = nn.weight "half" : 8192xf16
// CHECK-NEXT: %y = nn.cast %half {to = f32}
// CHECK-NEXT: %bytes = nn.weight "bytes" : 128xi8
// CHECK-NEXT: %scale = nn.constant f32[0.5]
// CHECK-NEXT: %zero = nn.constant i8[0]
// CHECK-NEXT: %z = nn.dequantize %bytes, %scale, %zero
// CHECK-NEXT: %narrowed = nn.weight cast("full" : 128xf32) {to = f16}
// CHECK-NEXT: %widened = nn.weight cast("bias" : 128xf16) {to = f32}
// CHECK-NEXT: func.return %y, %z, %narrowed, %widened
func.func @a_large_weight_is_not_widened()
    -> (!nn.tensor<[8192], f32>, !nn.tensor<[128], f32>, !nn.tensor<[128], f16>, !nn.tensor<[128], f32>) {
  %half = nn.weight "half" : 8192xf16
  %y = nn.cast %half {to = f32}
  %bytes = nn.weight "bytes" : 128xi8
  %scale = nn.constant f32[0.5]
  %zero = nn.constant i8[0]
  %z = nn.dequantize %bytes, %scale, %zero
  %full = nn.weight "full" : 128xf32
  %narrowed = nn.cast %full {to = f16}
  %bias = nn.weight "bias" : 128xf16
  %widened = nn.cast %bias {to = f32}
  func.return %y, %z, %narrowed, %widened : !nn.tensor<[8192], f32>, !nn.tensor<[128], f32>, !nn.tensor<[128], f16>, !nn.tensor<[128], f32>
}
