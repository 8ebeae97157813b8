// RUN: tenfold-opt %s --plugin %S/Inputs/chip.py -p chip --split-input-file --remarks --verify-diagnostics --verify-roundtrip | filecheck %s
// RUN: tenfold-opt %s --plugin %S/Inputs/chip.py -p chip,optimize,chip --split-input-file | filecheck %s

// An op that stays behind splits the calls only where a path leads through it.
// CHECK-LABEL: @cycle
// CHECK-NEXT:    %[[A:.*]], %[[B:.*]] = nn.extern %x {backend = "chip"}
// CHECK-NEXT:      nn.relu
// CHECK-NEXT:      nn.neg
// CHECK-NEXT:      nn.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    %t = nn.tanh %[[A]]
// CHECK-NEXT:    nn.extern %t, %[[B]] {backend = "chip"}
// CHECK-NEXT:      nn.add
func.func @cycle(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %a = nn.relu %x
  // expected-remark @below {{nn.tanh does not go to chip: the chip has no tanh}}
  %t = nn.tanh %a
  %b = nn.neg %a
  %y = nn.add %t, %b
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// Ops make way for a call. Constants move into it, and no later pass simplifies it.
// CHECK-LABEL: @around
// CHECK-NEXT:    %s = nn.sin %x
// CHECK-NEXT:    %[[A:.*]], %[[B:.*]] = nn.extern %x, %s
// CHECK-NEXT:      nn.constant f32[2.0]
// CHECK-NEXT:      nn.neg
// CHECK-NEXT:      nn.neg
// CHECK-NEXT:      nn.add
// CHECK-NEXT:      nn.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    %c = nn.cos %[[A]]
// CHECK-NEXT:    nn.mul %c, %[[B]]
func.func @around(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %two = nn.constant f32[2.0]
  %a = nn.neg %x
  %b = nn.neg %a
  %c = nn.cos %b
  %s = nn.sin %x
  %d = nn.add %s, %two
  %y = nn.mul %c, %d
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// A match is taken whole, or not at all.
// CHECK-LABEL: @matches
// CHECK-NEXT:    %a = nn.abs %x
// CHECK-NEXT:    %b = nn.exp %a
// CHECK-NEXT:    %c = nn.mul %a, %b
// CHECK-NEXT:    nn.extern %c
// CHECK-NEXT:      nn.abs
// CHECK-NEXT:      nn.exp
func.func @matches(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %a = nn.abs %x
  // expected-remark @below {{the nn.abs of its match has other users}}
  %b = nn.exp %a
  %c = nn.mul %a, %b
  %d = nn.abs %c
  %y = nn.exp %d
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// An op that needs a bound symbol joins no call from before the bind, and follows the guards.
// CHECK-LABEL: @bind
// CHECK:         nn.bind %k, m
// CHECK-NEXT:    nn.guard
// CHECK:         nn.extern %x
// CHECK-NEXT:      nn.relu
// CHECK-NEXT:      nn.neg
// CHECK-NEXT:      nn.yield
// CHECK:         nn.extern %s {backend = "chip"} : !nn.tensor<[m], f32>
// CHECK-NEXT:      nn.neg
func.func @bind(%x: !nn.tensor<[n], f32>, %k: !nn.tensor<[], i64>) -> (!nn.tensor<[n], f32>, !nn.tensor<[m], f32>) {
  %a = nn.relu %x
  nn.bind %k, m
  nn.guard m <= n
  %s = nn.slice %x {axis = 0, start = 0, size = m}
  %b = nn.neg %a
  %y = nn.neg %s
  func.return %b, %y : !nn.tensor<[n], f32>, !nn.tensor<[m], f32>
}

// -----

// Each region has its own calls, and what it reads from outside counts as a path.
// CHECK-LABEL: @regions
// CHECK:         %a = nn.extern %x
// CHECK:         nn.if
// CHECK-NEXT:      nn.extern %a
// CHECK-NEXT:        nn.neg
// CHECK:         otherwise
// CHECK:         nn.extern %r, %a
// CHECK-NEXT:      nn.add
func.func @regions(%x: !nn.tensor<[n], f32>, %c: !nn.tensor<[], i1>) -> !nn.tensor<[n], f32> {
  %a = nn.relu %x
  %r = nn.if %c then() {
    %b = nn.neg %a
    nn.yield %b
  } otherwise() {
    nn.yield %x
  }
  %y = nn.add %r, %a
  func.return %y : !nn.tensor<[n], f32>
}
