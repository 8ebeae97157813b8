// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @resblock(
func.func @resblock(%x: !nn.tensor<[n, 4, w], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %g: !nn.tensor<[6, 4, 1], f32>, %t: !nn.tensor<[n, 3], f32>, %tw: !nn.tensor<[3, 8], f32>, %c: !nn.tensor<[4], f32>) {
  // CHECK-NEXT: nn.resblock %x, %f, %f {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>} : !nn.tensor<[n, 4, w], f32>
  %0 = nn.resblock %x, %f, %f {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  // CHECK-NEXT: nn.resblock %x, %f, %g, scale1 %c, time %t, time_weight %tw, skip_filter %g {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>, time_mode = scale_shift, skip_window = <kernel = [1]>, output_scale = 0.5} : !nn.tensor<[n, 6, w], f32>
  %1 = nn.resblock %x, %f, %g, scale1 %c, time %t, time_weight %tw, skip_filter %g {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>, time_mode = scale_shift, skip_window = <kernel = [1]>, output_scale = 0.5}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{expected two groups and epsilons}}
  %0 = nn.resblock %x, %f, %f {groups = [2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{time goes with time_weight}}
  %0 = nn.resblock %x, %f, %f, time %t {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{skip_filter goes with skip_window}}
  %0 = nn.resblock %x, %f, %f, skip_filter %f {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{there is a bias, but no skip_filter}}
  %0 = nn.resblock %x, %f, %f, skip_bias %c {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{time and its weight are matrices}}
  %0 = nn.resblock %x, %f, %f, time %c, time_weight %t {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{time must give two values a channel}}
  %0 = nn.resblock %x, %f, %f, time %t, time_weight %t {groups = [2, 2], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>, time_mode = scale_shift}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[4, 4, 1], f32>, %t: !nn.tensor<[1, 1], f32>, %c: !nn.tensor<[4], f32>) {
  // expected-error @below {{3 groups leave channels over}}
  %0 = nn.resblock %x, %f, %f {groups = [2, 3], epsilons = [0.1, 0.1], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
  func.return
}
