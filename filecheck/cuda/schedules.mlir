// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=cuda-sm90}' | filecheck %s --check-prefix=CHOICE
// RUN: tenfold-opt %s --split-input-file -p 'lower{target=cuda-sm90}' | filecheck %s
// RUN: tenfold-opt %s --split-input-file -p 'lower{target=cuda-sm90}' -t cuda | filecheck %s --check-prefix=CUDA

// Open rows get a second tile. Weights come packed, the input is fetched, and a short launch splits its depth.
// CHOICE:      nn.matmul {{.*}}#nn.schedule<tiled_matmul, tiles = [64x{{[0-9]+}}, {{[0-9]+x[0-9]+}}], operands = tf32, weights = f32>
// CHECK-LABEL: loop.kernel "tiled_matmul"
// CHECK:       loop.pipeline
// CHECK:         loop.fetch %w{{.*}} packed true
// CHECK:         loop.fetch %x{{.*}} count 4
// CHECK:       } then {
// CHECK:         loop.multiply
// CHECK:       loop.if [splits >= 2] {
// CHECK-NOT:     loop.grid
// CHECK:         loop.arrive {{.*}} members splits
// CHECK:       loop.weight split_floats(gather(
// CUDA:        TF_KERNEL({{.*}}) k_tiled_matmul_g0(
// CUDA:          tf_follow();
// CUDA:          tf_fetch<16>(
// CUDA:          tf_ring.commit<false>();
// CUDA:          tf_multiply<
func.func @main(%x: !nn.tensor<[n, 128, 768], f32>) -> !nn.tensor<[n, 128, 768], f32> {
  %w = nn.weight "w" : 768x768xf32
  %y = nn.matmul %x, %w
  func.return %y : !nn.tensor<[n, 128, 768], f32>
}

// -----

// A small product is a nest.
// CHOICE:      nn.matmul {{.*}}#nn.schedule<generic>
// CHECK-LABEL: loop.kernel "matmul"
// CHECK-NOT:   loop.pipeline
// CHECK:       loop.entry
func.func @main(%x: !nn.tensor<[8, 8], f32>) -> !nn.tensor<[8, 8], f32> {
  %y = nn.matmul %x, %x
  func.return %y : !nn.tensor<[8, 8], f32>
}

// -----

// A conv's padding is fetched as zeros, and its patches are never stored.
// CHOICE:      nn.conv {{.*}}#nn.schedule<tiled_conv
// CHECK-LABEL: loop.kernel "tiled_conv"
// CHECK:       loop.fetch %x{{.*}} count 4 if
// CHECK-NOT:   loop.workspace
func.func @main(%x: !nn.tensor<[8, 56, 56, 64], f32>) -> !nn.tensor<[8, 56, 56, 64], f32> {
  %w = nn.weight "w" : 64x64x3x3xf32
  %y = nn.conv %x, %w {window = <kernel = [3, 3], pads = [1, 1, 1, 1]>, layout = nhwc}
  func.return %y : !nn.tensor<[8, 56, 56, 64], f32>
}

// -----

// Few queries spread over the keys instead.
// CHOICE:      nn.attention {{.*}}#nn.schedule<tiled_attention, operands = tf32, queries = 64, keys = 64>
// CHECK-LABEL: loop.kernel "tiled_attention"
// CHECK:       loop.if [s <= 4] {
// CHECK-NOT:     loop.multiply
// CHECK:         loop.arrive
// CHECK:         loop.pipeline
// CHECK:           loop.multiply {{.*}} columns 64
// CHECK:           loop.across larger {{.*}} members 4
// CHECK:           loop.multiply {{.*}} columns 64
func.func @main(%q: !nn.tensor<[12, s, 64], f32>) -> !nn.tensor<[12, s, 64], f32> {
  %y = nn.attention %q, %q, %q {scale = 0.125}
  func.return %y : !nn.tensor<[12, s, 64], f32>
}

// -----

// Few rows of weights in blocks: they are loaded before the kernel waits, and the norm is its prologue.
// CHOICE:      nn.block_matmul {{.*}}#nn.schedule<tiled_blocks, tiles = [{{.*}}], operands = tf32, team = [{{[0-9]+}}, {{[0-9]+}}]>
// CHECK-LABEL: loop.kernel "tiled_blocks"
// CHECK:       loop.shared
// CHECK:       loop.across add
// CHECK:       loop.barrier
// CHECK:       loop.across add
// CHECK-NOT:   loop.kernel
// CHECK:       loop.entry
// CUDA-LABEL:  k_tiled_blocks_g0(
// CUDA:          *(const u32x4 *)
// CUDA:          tf_follow();
// CUDA:          __syncthreads();
func.func @main(%x: !nn.tensor<[1, 576], f32>) -> !nn.tensor<[1, 960], f32> {
  %data = nn.weight "data" : 960x288xui8
  %scales = nn.weight "scales" : 960x18xf32
  %normed = nn.rms_norm %x {axis = 1, epsilon = 1e-05}
  %y = nn.block_matmul %normed, %data, %scales {bits = 4, block = 32}
  func.return %y : !nn.tensor<[1, 960], f32>
}

// -----

// Bytes meet bytes.
// CHOICE:      nn.integer_matmul {{.*}}#nn.schedule<tiled_matmul, {{.*}} operands = i8, weights = i8>
// CHECK-LABEL: loop.kernel "tiled_matmul"
// CHECK:       loop.fetch %x{{.*}} count 16
// CUDA:        k32.s32.u8.s8
func.func @main(%x: !nn.tensor<[512, 512], ui8>) -> !nn.tensor<[512, 512], i32> {
  %w = nn.weight "w" : 512x512xi8
  %y = nn.integer_matmul %x, %w
  func.return %y : !nn.tensor<[512, 512], i32>
}

// -----

// CHOICE:      nn.group_norm
// CHECK-LABEL: loop.kernel "moments"
// CHECK:       loop.grid
// CHECK:       loop.grid
func.func @main(%x: !nn.tensor<[1, 32, 32, 320], f32>) -> !nn.tensor<[1, 32, 32, 320], f32> {
  %y = nn.group_norm %x {groups = 32, epsilon = 1e-05, layout = nhwc}
  func.return %y : !nn.tensor<[1, 32, 32, 320], f32>
}
