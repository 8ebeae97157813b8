// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @casts(
func.func @casts(%x: !nn.tensor<[n], f32>, %q: !nn.tensor<[n], quant<i8, 0.5, 0>>, %i: !nn.tensor<[n], i8>) {
  // CHECK-NEXT: nn.quant_cast %x {to = ui8, quantization = <scale = 0.5, zero_point = 128>} : !nn.tensor<[n], quant<ui8, 0.5, 128>>
  %0 = nn.quant_cast %x {to = ui8, quantization = <scale = 0.5, zero_point = 128>}
  // CHECK-NEXT: nn.quant_cast %q {to = f32} : !nn.tensor<[n], f32>
  %1 = nn.quant_cast %q {to = f32}
  // CHECK-NEXT: nn.storage_cast %q : !nn.tensor<[n], i8>
  %2 = nn.storage_cast %q
  // CHECK-NEXT: nn.storage_cast %i {quantization = <scale = 0.25, zero_point = -3>} : !nn.tensor<[n], quant<i8, 0.25, -3>>
  %3 = nn.storage_cast %i {quantization = <scale = 0.25, zero_point = -3>}
  func.return
}

// CHECK-LABEL: @products(
func.func @products(%x: !nn.tensor<[n, 4, 8], ui8>, %w: !nn.tensor<[8, 6], i8>, %f: !nn.tensor<[6, 4, 3], i8>, %z: !nn.tensor<[], ui8>, %wz: !nn.tensor<[6], i8>) {
  // CHECK-NEXT: nn.integer_matmul %x, %w, zero_point %z, weight_zero %wz : !nn.tensor<[n, 4, 6], i32>
  %0 = nn.integer_matmul %x, %w, zero_point %z, weight_zero %wz
  // CHECK-NEXT: nn.integer_conv %x, %f, weight_zero %wz {window = <kernel = [3]>} : !nn.tensor<[n, 6, 6], i32>
  %1 = nn.integer_conv %x, %f, weight_zero %wz {window = <kernel = [3]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2], i8>) {
  // expected-error @below {{neither side is quantized}}
  %0 = nn.storage_cast %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2], i32>) {
  // expected-error @below {{quantized elements are integers of 8 or 16 bits}}
  %0 = nn.storage_cast %x {quantization = <scale = 0.5, zero_point = 0>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2], i8>) {
  // expected-error @below {{the zero point 128 is out of range}}
  %0 = nn.storage_cast %x {quantization = <scale = 0.5, zero_point = 128>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2], i8>) {
  // expected-error @below {{the scale must be 1e-30 to 1e30}}
  %0 = nn.storage_cast %x {quantization = <scale = 0.0, zero_point = 0>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2], f64>) {
  // expected-error @below {{f64 is neither f32 nor quantized}}
  %0 = nn.quant_cast %x {to = i8, quantization = <scale = 0.5, zero_point = 0>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], i32>, %w: !nn.tensor<[2, 2], i8>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{the data must have 8 bits}}
  %0 = nn.integer_matmul %x, %w
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], i8>, %w: !nn.tensor<[2, 2], i32>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{the weights must be i8, ui8 or i16}}
  %0 = nn.integer_matmul %x, %w
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], i8>, %w: !nn.tensor<[2, 2], quant<i8, 0.5, 0>>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{the weights must be plain integers}}
  %0 = nn.integer_matmul %x, %w
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], quant<i8, 0.5, 0>>, %w: !nn.tensor<[2, 2], i8>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{the data has two zero points}}
  %0 = nn.integer_matmul %x, %w, zero_point %z
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], i8>, %w: !nn.tensor<[2, 2], i16>, %z: !nn.tensor<[], i16>) {
  // expected-error @below {{i16 weights take no zero point}}
  %0 = nn.integer_matmul %x, %w, weight_zero %z
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], ui8>, %w: !nn.tensor<[2, 2], i8>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.integer_matmul %x, %w, zero_point %z
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], i8>, %w: !nn.tensor<[2, 2], i8>, %z: !nn.tensor<[2], i8>) {
  // expected-error @below {{zero_point must have the shape []}}
  %0 = nn.integer_matmul %x, %w, zero_point %z
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 2], i8>, %w: !nn.tensor<[2, 2], i8>, %z: !nn.tensor<[3], i8>) {
  // expected-error @below {{weight_zero must have the shape [2]}}
  %0 = nn.integer_matmul %x, %w, weight_zero %z
  func.return
}
