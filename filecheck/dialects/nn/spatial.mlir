// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @channels_first(
func.func @channels_first(%x: !nn.tensor<[n, 4, h, w], f32>, %f: !nn.tensor<[6, 2, 3, 3], f32>, %b: !nn.tensor<[6], f32>) {
  // CHECK-NEXT: nn.conv %x, %f, bias %b {window = <kernel = [3, 3], strides = [2, 1], pads = [1, 1, 1, 1]>, groups = 2} : !nn.tensor<[n, 6, (h + 1) floordiv 2, w], f32>
  %0 = nn.conv %x, %f, bias %b {window = <kernel = [3, 3], strides = [2, 1], pads = [1, 1, 1, 1]>, groups = 2}
  // CHECK-NEXT: nn.pool %x {kind = mean, window = <kernel = [2, 2], strides = [2, 2]>, count_pads = true} : !nn.tensor<[n, 4, h floordiv 2, w floordiv 2], f32>
  %1 = nn.pool %x {kind = mean, window = <kernel = [2, 2], strides = [2, 2]>, count_pads = true}
  // CHECK-NEXT: nn.unfold %x {window = <kernel = [3, 3], dilations = [2, 2], pads = [2, 2, 2, 2]>} : !nn.tensor<[n, 36, h * w], f32>
  %2 = nn.unfold %x {window = <kernel = [3, 3], dilations = [2, 2], pads = [2, 2, 2, 2]>}
  // CHECK-NEXT: nn.resize %x {sizes = [2 * h, scale(w, 0.7)], mode = linear} : !nn.tensor<[n, 4, 2 * h, scale(w, 0.7)], f32>
  %3 = nn.resize %x {sizes = [2 * h, scale(w, 0.7)], mode = linear}
  func.return
}

// CHECK-LABEL: @channels_last(
func.func @channels_last(%x: !nn.tensor<[n, 5, 4], f32>, %f: !nn.tensor<[6, 4, 2], f32>) {
  // CHECK-NEXT: nn.conv %x, %f {window = <kernel = [2]>, layout = nhwc} : !nn.tensor<[n, 4, 6], f32>
  %0 = nn.conv %x, %f {window = <kernel = [2]>, layout = nhwc}
  // CHECK-NEXT: nn.pool %x {kind = max, window = <kernel = [2], strides = [2], ceil = true>, layout = nhwc} : !nn.tensor<[n, 3, 4], f32>
  %1 = nn.pool %x {kind = max, window = <kernel = [2], strides = [2], ceil = true>, layout = nhwc}
  func.return
}

// CHECK-LABEL: @fold(
func.func @fold(%x: !nn.tensor<[n, 8, 6], f32>) {
  // CHECK-NEXT: nn.fold %x {sizes = [3, 4], window = <kernel = [2, 2]>} : !nn.tensor<[n, 2, 3, 4], f32>
  %0 = nn.fold %x {sizes = [3, 4], window = <kernel = [2, 2]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 4, 3], f32>) {
  // expected-error @below {{input must have rank 4, not 3}}
  %0 = nn.conv %x, %f {window = <kernel = [3, 3]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 4, 3], f32>) {
  // expected-error @below {{filter must have the shape [6, 4, 2]}}
  %0 = nn.conv %x, %f {window = <kernel = [2]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 4, 3], f32>) {
  // expected-error @below {{groups must be positive}}
  %0 = nn.conv %x, %f {window = <kernel = [3]>, groups = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 4, 3], f32>) {
  // expected-error @below {{input and filter differ in channels: 4 and 8}}
  %0 = nn.conv %x, %f {window = <kernel = [3]>, groups = 2}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 4, 3], f32>) {
  // expected-error @below {{bias must have the shape [6]}}
  %0 = nn.conv %x, %f, bias %x {window = <kernel = [3]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 4], f32>) {
  // expected-error @below {{input and filter differ in rank}}
  %0 = nn.conv %x, %f {window = <kernel = [3]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>, %f: !nn.tensor<[6, 1, 3], f32>) {
  // expected-error @below {{4 groups leave outputs over}}
  %0 = nn.conv %x, %f {window = <kernel = [3]>, groups = 4}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{a window needs a size, stride, dilation and two pads}}
  %0 = nn.pool %x {kind = max, window = <kernel = [3], pads = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{must be positive}}
  %0 = nn.pool %x {kind = max, window = <kernel = [3], strides = [0]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{the pad -1 is negative}}
  %0 = nn.pool %x {kind = max, window = <kernel = [3], pads = [-1, 0]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{a window of 7 does not fit in a size of 5}}
  %0 = nn.pool %x {kind = max, window = <kernel = [4], dilations = [2]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{'kernel' is missing}}
  %0 = nn.pool %x {kind = max, window = <strides = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], i8>) {
  // expected-error @below {{elements of type i8 are not allowed}}
  %0 = nn.pool %x {kind = mean, window = <kernel = [3]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{the window must have two axes}}
  %0 = nn.unfold %x {window = <kernel = [3]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{expected 1 scales}}
  %0 = nn.resize %x {sizes = [2], scales = [1.0, 2.0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{scales must be positive}}
  %0 = nn.resize %x {sizes = [2], scales = [0.0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{region does not suit the coordinates}}
  %0 = nn.resize %x {sizes = [2], region = [0.0, 1.0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], f32>) {
  // expected-error @below {{the size -2 is negative}}
  %0 = nn.resize %x {sizes = [-2]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 0], f32>) {
  // expected-error @below {{the image is empty}}
  %0 = nn.resize %x {sizes = [2]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 4, 5], i32>) {
  // expected-error @below {{elements of type i32 are not allowed}}
  %0 = nn.resize %x {sizes = [2], mode = cubic}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 8, 6], f32>) {
  // expected-error @below {{expected 2 sizes}}
  %0 = nn.fold %x {sizes = [3], window = <kernel = [2, 2]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 8, 6], f32>) {
  // expected-error @below {{the size -1 is negative}}
  %0 = nn.fold %x {sizes = [-1], window = <kernel = [1]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 8, 6], f32>) {
  // expected-error @below {{input and image differ in window positions: 6 and 4}}
  %0 = nn.fold %x {sizes = [3, 3], window = <kernel = [2, 2]>}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[1, 8, 6], f32>) {
  // expected-error @below {{3 taps leave features over}}
  %0 = nn.fold %x {sizes = [8], window = <kernel = [3]>}
  func.return
}

// -----

// CHECK-LABEL: @regions(
func.func @regions(%x: !nn.tensor<[1, 9, 9, 4], f32>, %boxes: !nn.tensor<[r, 2, 2], f32>, %samples: !nn.tensor<[r, 2], i64>, %images: !nn.tensor<[r], i64>) {
  // CHECK-NEXT: nn.roi_align %x, %boxes, %samples, %images {bins = [7, 5], kind = max} : !nn.tensor<[r, 7, 5, 4], f32>
  %y = nn.roi_align %x, %boxes, %samples, %images {bins = [7, 5], kind = max}
  func.return
}
