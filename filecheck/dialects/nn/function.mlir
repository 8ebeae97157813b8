// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK: builtin.module attributes {nn.weights = #nn.weights<"{{.*}}/my weights.safetensors">}
builtin.module attributes {nn.weights = #nn.weights<"my weights.safetensors">} {
  // CHECK-NEXT: @guards(%x: !nn.tensor<["größe", "mod"], quant<ui8, 0.1, 128>> {nn.name = "x:0"})
  func.func @guards(%x: !nn.tensor<["größe", "mod"], quant<ui8, 0.1, 128>> {nn.name = "x:0"}) {
    // CHECK-NEXT: nn.guard "größe" mod 4 == 0 {reason = "halved twice"}
    nn.guard "größe" mod 4 == 0 {reason = "halved twice"}
    // CHECK-NEXT: nn.guard "mod" broadcasts_to 8
    nn.guard "mod" broadcasts_to 8
    func.return
  }

  // CHECK-LABEL: @a_guard_is_a_fact(
  func.func @a_guard_is_a_fact(%x: !nn.tensor<[s], f32>) {
    nn.guard s <= 512
    // CHECK: nn.iota {size = min(s, 512)} : !nn.tensor<[s], i64>
    %0 = nn.iota {size = min(s, 512)} : !nn.tensor<[s], i64>
    func.return
  }

  // CHECK-LABEL: @bind(
  func.func @bind(%count: !nn.tensor<[], i64>) {
    // CHECK-NEXT: nn.bind %count, k
    nn.bind %count, k
    // CHECK-NEXT: nn.iota {size = k} : !nn.tensor<[k], i64>
    %0 = nn.iota {size = k}
    func.return
  }

  // CHECK-LABEL: @fused(
  func.func @fused(%x: !nn.tensor<[n], f32>) {
    // CHECK-NEXT: %y = nn.fused %x : !nn.tensor<[n], f32> body(%a: !nn.tensor<[n], f32>) {
    // CHECK-NEXT:   %b = nn.relu %a : !nn.tensor<[n], f32>
    // CHECK-NEXT:   nn.yield %b
    // CHECK-NEXT: }
    %y = nn.fused %x body(%a: !nn.tensor<[n], f32>) {
      %b = nn.relu %a
      nn.yield %b
    }
    func.return
  }
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{there is no op 'nn.rleu'; did you mean 'nn.relu'?}}
  %0 = nn.rleu %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{%y is not defined before this use}}
  %y = nn.relu %y
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{expected the operand 'rhs'}}
  %0 = nn.add %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{nn.softmax needs 'axis'}}
  %0 = nn.softmax %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{expected one of axis}}
  %0 = nn.softmax %x {axes = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{'axis' is given twice}}
  %0 = nn.softmax %x {axis = 0, axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the result is !nn.tensor<[n], f32>, not !nn.tensor<[4], f32>}}
  %0 = nn.relu %x : !nn.tensor<[4], f32>
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the symbol m is no input's size, nor bound earlier}}
  %0 = nn.iota {size = m}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{division by zero}}
  %0 = nn.iota {size = n floordiv 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{a scale must be positive}}
  %0 = nn.iota {size = scale(n, -1)}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{nn.add takes the operands (lhs, rhs)}}
  %0 = "nn.add"(%x) : (!nn.tensor<[n], f32>) -> !nn.tensor<[n], f32>
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{nn.relu has no parameter 'axis'}}
  %0 = "nn.relu"(%x) <{axis = #nn.param<"1">}> : (!nn.tensor<[n], f32>) -> !nn.tensor<[n], f32>
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{parameter 'axis': expected an integer}}
  %0 = "nn.softmax"(%x) <{axis = #nn.param<"x">}> : (!nn.tensor<[n], f32>) -> !nn.tensor<[n], f32>
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{nn.fused takes 1 regions}}
  %0 = "nn.fused"(%x) : (!nn.tensor<[n], f32>) -> !nn.tensor<[n], f32>
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{input must have one element}}
  nn.bind %x, k
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{func.return must be the last op of its block}}
  func.return
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{builtin.module is not an op on tensors}}
  builtin.module {}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{a region must be one block that ends with nn.yield}}
  %0 = nn.fused %x body(%a: !nn.tensor<[n], f32>) {
    %b = nn.relu %a
  }
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the body must yield one value}}
  %0 = nn.fused %x body(%a: !nn.tensor<[n], f32>) {
    nn.yield %a, %a
  }
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{the body takes one argument per operand}}
  %0 = nn.fused %x, %x body(%a: !nn.tensor<[n], f32>) {
    nn.yield %a
  }
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  // expected-error @below {{but its argument !nn.tensor<[3], f32>}}
  %0 = nn.fused %x body(%a: !nn.tensor<[3], f32>) {
    nn.yield %a
  }
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) {
  %0 = nn.fused %x body(%a: !nn.tensor<[n], f32>) {
    // expected-error @below {{an operand is not defined before this use}}
    nn.yield %x
  }
  func.return
}

// -----

func.func @main(%i: !nn.tensor<[], i64>) {
  // expected-error @below {{2 * k is not a symbol}}
  nn.bind %i, 2 * k
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[], f32>) {
  // expected-error @below {{elements of type f32 are not allowed}}
  nn.bind %x, k
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>, %i: !nn.tensor<[], i64>) {
  // expected-error @below {{the symbol n is already defined}}
  nn.bind %i, n
  func.return
}

// -----

func.func @main(%x: i32) {
  // expected-error @below {{operands must be tensors, not i32}}
  %0 = nn.relu %x
  func.return
}

// -----

// expected-error @below {{inputs must be tensors, not i32}}
func.func @main(%x: i32) {
  func.return
}

// -----

// expected-error @below {{the symbol n is no input's size}}
func.func @main(%x: !nn.tensor<[2 * n], f32>) {
  func.return
}

// -----

// expected-error @below {{a size cannot be negative}}
func.func @main(%x: !nn.tensor<[-1], f32>) {
  func.return
}

// -----

// expected-error @below {{quantized elements are integers whose range holds the zero point}}
func.func @main(%x: !nn.tensor<[1], quant<i8, 0.5, 128>>) {
  func.return
}

// -----

// expected-error @below {{the signature differs from the body, which returns (!nn.tensor<[n], f32>)}}
func.func @main(%x: !nn.tensor<[n], f32>) {
  func.return %x : !nn.tensor<[n], f32>
}

// -----

// expected-error @below {{a function must end with func.return}}
func.func @main(%x: !nn.tensor<[n], f32>) {
  %0 = nn.relu %x
}

// -----

// expected-error @below {{a function must be one block}}
func.func private @main()

// -----

// expected-error @below {{nn.iota must be inside a function}}
%0 = nn.iota {size = 3}
