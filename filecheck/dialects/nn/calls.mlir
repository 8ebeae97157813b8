// RUN: tenfold-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{func.call @gone: there is no such function with a body}}
  func.call @gone(%x) : (!nn.tensor<[n], f32>) -> ()
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{cannot be recursive: @main calls @main}}
  func.call @main() : () -> ()
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], i32>) {
  // expected-error @below {{its arguments are (!nn.tensor<[n], f32>), not (!nn.tensor<[n], i32>)}}
  func.call @f(%x) : (!nn.tensor<[n], i32>) -> ()
  func.return
}
func.func @f(%x: !nn.tensor<[n], f32>) {
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3], f32>) {
  // expected-error @below {{argument 0 must have a size of 4, not 3}}
  func.call @f(%x) : (!nn.tensor<[3], f32>) -> ()
  func.return
}
func.func @f(%x: !nn.tensor<[4], f32>) {
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[a, b], f32>) {
  // expected-error @below {{a result has the size a here, not b}}
  %y = func.call @f(%x) : (!nn.tensor<[a, b], f32>) -> !nn.tensor<[b, a], f32>
  func.return
}
func.func @f(%x: !nn.tensor<[b, a], f32>) -> !nn.tensor<[b, a], f32> {
  func.return %x : !nn.tensor<[b, a], f32>
}

// -----

func.func @f() {
  func.return
}
// expected-error @below {{@f is defined twice}}
func.func @f() {
  func.return
}
