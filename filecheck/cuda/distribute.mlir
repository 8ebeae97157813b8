// RUN: tenfold-opt %s --split-input-file -p 'lower{target=cuda-sm90}' | filecheck %s

// Each thread takes 16 bytes.
// CHECK-LABEL: loop.kernel "neg"
// CHECK:       loop.grid block to {{.*}}, thread to 256 {
// CHECK-NEXT:    loop.let item = 256 * block + thread
// CHECK:         loop.load %x[4 * item] : 4xf32
// CHECK-NEXT:    loop.neg {{.*}} : 4xf32
// CHECK-NEXT:    loop.store {{.*}}, %y[4 * item]
func.func @main(%x: !nn.tensor<[n, 8], f32>) -> !nn.tensor<[n, 8], f32> {
  %y = nn.neg %x
  func.return %y : !nn.tensor<[n, 8], f32>
}

// -----

// Neighbouring threads share a row, and its peak and its sum are each taken once. The row is read once.
// CHECK-LABEL: loop.kernel "softmax"
// CHECK:       loop.load %x
// CHECK-NOT:   loop.load %x
// CHECK:       loop.across maximum {{.*}} members 32 : f32
// CHECK-NOT:   loop.load %x
// CHECK:       loop.across add {{.*}} members 32 : f32
// CHECK-NOT:   {{loop.across|loop.load %x}}
// CHECK:       loop.store {{.*}}, %y
func.func @main(%x: !nn.tensor<[8192, 1024], f32>) -> !nn.tensor<[8192, 1024], f32> {
  %y = nn.softmax %x {axis = 1}
  func.return %y : !nn.tensor<[8192, 1024], f32>
}

// -----

// Neighbouring threads take neighbouring columns, so those of a team lie apart.
// CHECK-LABEL: loop.kernel "reduce"
// CHECK:       loop.across add {{.*}} members {{[0-9]+}} stride {{[0-9]+}} : {{.*}}f32
func.func @main(%x: !nn.tensor<[4096, 64], f32>) -> !nn.tensor<[1, 64], f32> {
  %y = nn.reduce %x {kind = sum, axes = [0]}
  func.return %y : !nn.tensor<[1, 64], f32>
}

// -----

// Sequential work gets one thread, and independent rows one each.
// CHECK-LABEL: loop.kernel "nonzero"
// CHECK:       loop.grid block to 1, thread to 1 {
// CHECK-LABEL: loop.kernel "cumulate"
// CHECK:       loop.grid block to {{.*}}, thread to 32 {
// CHECK:         loop.for unit = worker to n step 16384 {
func.func @main(%m: !nn.tensor<[n], i1>, %x: !nn.tensor<[n, 5], f32>)
    -> (!nn.tensor<[3], i64>, !nn.tensor<[n, 5], f32>) {
  %i = nn.nonzero %m {count = 3}
  %y = nn.cumulate %x {kind = sum, axis = 1}
  func.return %i, %y : !nn.tensor<[3], i64>, !nn.tensor<[n, 5], f32>
}

// -----

// In a transpose, two threads fill a sector on one side, and every other thread is a neighbour on the other.
// CHECK-LABEL: loop.kernel "transpose"
// CHECK:       = item mod 2
// CHECK:       loop.load %x[{{.*}}] stride 512 : 4xf32
func.func @main(%x: !nn.tensor<[256, 512], f32>) -> !nn.tensor<[512, 256], f32> {
  %y = nn.transpose %x {perm = [1, 0]}
  func.return %y : !nn.tensor<[512, 256], f32>
}

// -----

// A window's padding takes no branch.
// CHECK-LABEL: loop.kernel "pool"
// CHECK:       loop.load %x[{{.*}}] count {{.*}} : 4xf32
// CHECK-NEXT:  loop.size
func.func @main(%x: !nn.tensor<[1, 9, 9, 8], f32>) -> !nn.tensor<[1, 9, 9, 8], f32> {
  %y = nn.pool %x {kind = max, window = <kernel = [3, 3], pads = [1, 1, 1, 1]>, layout = nhwc}
  func.return %y : !nn.tensor<[1, 9, 9, 8], f32>
}
