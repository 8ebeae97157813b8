// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @control(
func.func @control(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // CHECK-NEXT: nn.if %c : !nn.tensor<[n], f32> then() {
  // CHECK-NEXT:   nn.yield %x
  // CHECK-NEXT: } otherwise() {
  %0 = nn.if %c then() {
    nn.yield %x
  } otherwise() {
    nn.yield %x
  }
  // CHECK: nn.scan %x {count = 3} : !nn.tensor<[n], f32>, !nn.tensor<[3], i64> body(
  // CHECK-NEXT:   nn.yield %s, %i
  %last, %steps = nn.scan %x {count = 3} body(%i: !nn.tensor<[], i64>, %s: !nn.tensor<[n], f32>) {
    nn.yield %s, %i
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{condition must be one element of type i1}}
  %0 = nn.if %x then() {
    nn.yield %x
  } otherwise() {
    nn.yield %x
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the regions yield different types}}
  %0 = nn.if %c then() {
    nn.yield %x
  } otherwise() {
    nn.yield %c
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{expected 1 shapes}}
  %0 = nn.if %c {shapes = [[n], [n]]} then() {
    nn.yield %x
  } otherwise() {
    nn.yield %x
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the regions take no arguments}}
  %0 = nn.if %c then(%a: !nn.tensor<[n], f32>) {
    nn.yield %x
  } otherwise() {
    nn.yield %x
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the count -1 is negative}}
  %0 = nn.scan %x {count = -1} body(%i: !nn.tensor<[], i64>, %s: !nn.tensor<[n], f32>) {
    nn.yield %s
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the body must take a scalar of type i64 and the states}}
  %0 = nn.scan %x {count = 3} body(%s: !nn.tensor<[n], f32>) {
    nn.yield %s
  }
  func.return
}

// -----

func.func @main(%c: !nn.tensor<[], i1>, %x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the body must yield states of the same types first}}
  %0 = nn.scan %x {count = 3} body(%i: !nn.tensor<[], i64>, %s: !nn.tensor<[n], f32>) {
    nn.yield %i
  }
  func.return
}

// -----

// CHECK-LABEL: @variables(
func.func @variables(%x: !nn.tensor<[n, 2], f32>, %go: !nn.tensor<[], i1>) {
  // CHECK-NEXT: nn.write %x {variable = "v", start = 4}
  nn.write %x {variable = "v", start = 4}
  // CHECK-NEXT: nn.read {variable = "v", shape = [n + 2, 2], dtype = f32} : !nn.tensor<[n + 2, 2], f32>
  %y = nn.read {variable = "v", shape = [n + 2, 2], dtype = f32}
  // CHECK-NEXT: nn.scan %go {count = n, conditional = true}
  %last = nn.scan %go {count = n, conditional = true} body(%i: !nn.tensor<[], i64>, %on: !nn.tensor<[], i1>) {
    %off = nn.not %on
    nn.yield %off
  }
  func.return
}
