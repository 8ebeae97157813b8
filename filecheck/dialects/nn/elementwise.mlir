// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @unary(
func.func @unary(%x: !nn.tensor<[n, 4], f32>) {
  // CHECK-NEXT: nn.tanh %x : !nn.tensor<[n, 4], f32>
  %0 = nn.tanh %x
  // CHECK-NEXT: nn.sigmoid %x : !nn.tensor<[n, 4], f32>
  %1 = nn.sigmoid %x
  // CHECK-NEXT: nn.relu %x : !nn.tensor<[n, 4], f32>
  %2 = nn.relu %x
  // CHECK-NEXT: nn.silu %x : !nn.tensor<[n, 4], f32>
  %3 = nn.silu %x
  // CHECK-NEXT: nn.gelu %x : !nn.tensor<[n, 4], f32>
  %4 = nn.gelu %x
  // CHECK-NEXT: nn.softplus %x : !nn.tensor<[n, 4], f32>
  %5 = nn.softplus %x
  // CHECK-NEXT: nn.neg %x : !nn.tensor<[n, 4], f32>
  %6 = nn.neg %x
  // CHECK-NEXT: nn.abs %x : !nn.tensor<[n, 4], f32>
  %7 = nn.abs %x
  // CHECK-NEXT: nn.sqrt %x : !nn.tensor<[n, 4], f32>
  %8 = nn.sqrt %x
  // CHECK-NEXT: nn.exp %x : !nn.tensor<[n, 4], f32>
  %9 = nn.exp %x
  // CHECK-NEXT: nn.erf %x : !nn.tensor<[n, 4], f32>
  %10 = nn.erf %x
  // CHECK-NEXT: nn.floor %x : !nn.tensor<[n, 4], f32>
  %11 = nn.floor %x
  // CHECK-NEXT: nn.ceil %x : !nn.tensor<[n, 4], f32>
  %12 = nn.ceil %x
  // CHECK-NEXT: nn.round %x : !nn.tensor<[n, 4], f32>
  %13 = nn.round %x
  // CHECK-NEXT: nn.log %x : !nn.tensor<[n, 4], f32>
  %14 = nn.log %x
  // CHECK-NEXT: nn.log1p %x : !nn.tensor<[n, 4], f32>
  %15 = nn.log1p %x
  // CHECK-NEXT: nn.expm1 %x : !nn.tensor<[n, 4], f32>
  %16 = nn.expm1 %x
  // CHECK-NEXT: nn.sin %x : !nn.tensor<[n, 4], f32>
  %17 = nn.sin %x
  // CHECK-NEXT: nn.cos %x : !nn.tensor<[n, 4], f32>
  %18 = nn.cos %x
  // CHECK-NEXT: nn.tan %x : !nn.tensor<[n, 4], f32>
  %19 = nn.tan %x
  // CHECK-NEXT: nn.asin %x : !nn.tensor<[n, 4], f32>
  %20 = nn.asin %x
  // CHECK-NEXT: nn.acos %x : !nn.tensor<[n, 4], f32>
  %21 = nn.acos %x
  // CHECK-NEXT: nn.atan %x : !nn.tensor<[n, 4], f32>
  %22 = nn.atan %x
  // CHECK-NEXT: nn.sinh %x : !nn.tensor<[n, 4], f32>
  %23 = nn.sinh %x
  // CHECK-NEXT: nn.cosh %x : !nn.tensor<[n, 4], f32>
  %24 = nn.cosh %x
  // CHECK-NEXT: nn.asinh %x : !nn.tensor<[n, 4], f32>
  %25 = nn.asinh %x
  // CHECK-NEXT: nn.acosh %x : !nn.tensor<[n, 4], f32>
  %26 = nn.acosh %x
  // CHECK-NEXT: nn.atanh %x : !nn.tensor<[n, 4], f32>
  %27 = nn.atanh %x
  // CHECK-NEXT: nn.gelu %x {approximate = true} : !nn.tensor<[n, 4], f32>
  %28 = nn.gelu %x {approximate = true}
  // CHECK-NEXT: nn.is_nan %x : !nn.tensor<[n, 4], i1>
  %29 = nn.is_nan %x
  // CHECK-NEXT: nn.cast %x {to = bf16} : !nn.tensor<[n, 4], bf16>
  %30 = nn.cast %x {to = bf16}
  // CHECK-NEXT: nn.bit_cast %x {to = ui32} : !nn.tensor<[n, 4], ui32>
  %31 = nn.bit_cast %x {to = ui32}
  func.return
}

// CHECK-LABEL: @binary(
func.func @binary(%x: !nn.tensor<[n, 1], f32>, %y: !nn.tensor<[4], f32>) {
  // CHECK-NEXT: nn.add %x, %y : !nn.tensor<[n, 4], f32>
  %0 = nn.add %x, %y
  // CHECK-NEXT: nn.sub %x, %y : !nn.tensor<[n, 4], f32>
  %1 = nn.sub %x, %y
  // CHECK-NEXT: nn.mul %x, %y : !nn.tensor<[n, 4], f32>
  %2 = nn.mul %x, %y
  // CHECK-NEXT: nn.div %x, %y : !nn.tensor<[n, 4], f32>
  %3 = nn.div %x, %y
  // CHECK-NEXT: nn.pow %x, %y : !nn.tensor<[n, 4], f32>
  %4 = nn.pow %x, %y
  // CHECK-NEXT: nn.max %x, %y : !nn.tensor<[n, 4], f32>
  %5 = nn.max %x, %y
  // CHECK-NEXT: nn.min %x, %y : !nn.tensor<[n, 4], f32>
  %6 = nn.min %x, %y
  // CHECK-NEXT: nn.rem %x, %y : !nn.tensor<[n, 4], f32>
  %7 = nn.rem %x, %y
  // CHECK-NEXT: nn.equal %x, %y : !nn.tensor<[n, 4], i1>
  %8 = nn.equal %x, %y
  // CHECK-NEXT: nn.less %x, %y : !nn.tensor<[n, 4], i1>
  %9 = nn.less %x, %y
  // CHECK-NEXT: nn.less_equal %x, %y : !nn.tensor<[n, 4], i1>
  %10 = nn.less_equal %x, %y
  func.return
}

// CHECK-LABEL: @integers(
func.func @integers(%x: !nn.tensor<[n], i32>, %y: !nn.tensor<[], i32>) {
  // CHECK-NEXT: nn.and %x, %y : !nn.tensor<[n], i32>
  %0 = nn.and %x, %y
  // CHECK-NEXT: nn.or %x, %y : !nn.tensor<[n], i32>
  %1 = nn.or %x, %y
  // CHECK-NEXT: nn.xor %x, %y : !nn.tensor<[n], i32>
  %2 = nn.xor %x, %y
  // CHECK-NEXT: nn.shift_left %x, %y : !nn.tensor<[n], i32>
  %3 = nn.shift_left %x, %y
  // CHECK-NEXT: nn.shift_right %x, %y : !nn.tensor<[n], i32>
  %4 = nn.shift_right %x, %y
  // CHECK-NEXT: nn.not %x : !nn.tensor<[n], i32>
  %5 = nn.not %x
  // CHECK-NEXT: nn.random %x {seed = 7} : !nn.tensor<[n], f32>
  %6 = nn.random %x {seed = 7}
  // CHECK-NEXT: nn.seed : !nn.tensor<[], ui64>
  %7 = nn.seed
  func.return
}

// CHECK-LABEL: @broadcast_at_run_time(
func.func @broadcast_at_run_time(%c: !nn.tensor<[m], i1>, %x: !nn.tensor<[n], f32>, %y: !nn.tensor<[], f32>) {
  // CHECK-NEXT: nn.where %c, %x, %y : !nn.tensor<[broadcast(m, n)], f32>
  %0 = nn.where %c, %x, %y
  func.return
}

// CHECK-LABEL: @quantization(
func.func @quantization(%x: !nn.tensor<[n, 4], f32>, %q: !nn.tensor<[n, 4], ui8>, %scale: !nn.tensor<[4], f32>, %zero: !nn.tensor<[], ui8>) {
  // CHECK-NEXT: nn.quantize %x, %scale, %zero : !nn.tensor<[n, 4], ui8>
  %0 = nn.quantize %x, %scale, %zero
  // CHECK-NEXT: nn.dequantize %q, %scale, %zero : !nn.tensor<[n, 4], f32>
  %1 = nn.dequantize %q, %scale, %zero
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>, %y: !nn.tensor<[4], f32>) {
  // expected-error @below {{nn.add: operands do not broadcast on axis 0: 3 and 4}}
  %0 = nn.add %x, %y
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>, %y: !nn.tensor<[3], i32>) {
  // expected-error @below {{operands differ in element type: f32 and i32}}
  %0 = nn.add %x, %y
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], i32>) {
  // expected-error @below {{elements of type i32 are not allowed}}
  %0 = nn.tanh %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>) {
  // expected-error @below {{elements of type f32 are not allowed}}
  %0 = nn.and %x, %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>) {
  // expected-error @below {{condition must have elements of type i1}}
  %0 = nn.where %x, %x, %x
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[3], i1>, %x: !nn.tensor<[3], f32>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.where %c, %x, %c
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>) {
  // expected-error @below {{the types differ in width}}
  %0 = nn.bit_cast %x {to = i64}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f16>) {
  // expected-error @below {{halves and bools are not allowed}}
  %0 = nn.bit_cast %x {to = i16}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>) {
  // expected-error @below {{elements of type f32 are not allowed}}
  %0 = nn.quantize %x, %x, %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.quantize %x, %z, %z
  func.return
}

// -----

func.func @main(%z: !nn.tensor<[], i8>) {
  // expected-error @below {{elements of type i8 are not allowed}}
  %0 = nn.dequantize %z, %z, %z
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>, %z: !nn.tensor<[], i8>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.dequantize %z, %x, %x
  func.return
}
