// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @blocks(
func.func @blocks(%x: !nn.tensor<[n, 40], f32>, %q: !nn.tensor<[6, 40], i8>, %s: !nn.tensor<[6, 2], f32>) {
  // CHECK-NEXT: nn.pack_blocks %q {bits = 4, block = 32} : !nn.tensor<[6, 32], ui8>
  %bytes = nn.pack_blocks %q {bits = 4, block = 32}
  // CHECK-NEXT: nn.dequantize_blocks %bytes, %s {size = 40, bits = 4, block = 32} : !nn.tensor<[6, 40], f32>
  %w = nn.dequantize_blocks %bytes, %s {size = 40, bits = 4, block = 32}
  // CHECK-NEXT: nn.block_matmul %x, %bytes, %s {bits = 4, block = 32, rounded = true} : !nn.tensor<[n, 6], f32>
  %y = nn.block_matmul %x, %bytes, %s {bits = 4, block = 32, rounded = true}
  func.return
}

// CHECK-LABEL: @state(
func.func @state(%cache: !nn.tensor<[room, 8], f32>, %part: !nn.tensor<[1, 8], f32>) {
  // CHECK: nn.append %cache, %part {axis = 0, start = 3} : !nn.tensor<[room, 8], f32>
  %next = nn.append %cache, %part {axis = 0, start = 3}
  func.return
}

// -----

func.func @main(%q: !nn.tensor<[6, 40], i8>) {
  // expected-error @below {{values have 4 or 8 bits, not 3}}
  %bytes = nn.pack_blocks %q {bits = 3, block = 32}
  func.return
}
