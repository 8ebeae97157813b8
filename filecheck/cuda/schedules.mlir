// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=cuda-sm90}' | filecheck %s --check-prefix=CHOICE
// RUN: tenfold-opt %s --split-input-file -p 'lower{target=cuda-sm90}' | filecheck %s
// RUN: tenfold-opt %s --split-input-file -p 'lower{target=cuda-sm90}' -t cuda | filecheck %s --check-prefix=CUDA

// Open rows get a second tile. Weights come packed, the input is fetched, and a short launch splits its depth.
// CHOICE:      nn.matmul {{.*}}#nn.schedule<tiled_matmul, tiles = [64x{{[0-9]+}}, {{[0-9]+x[0-9]+}}], weights = f32>
// CHECK-LABEL: loop.kernel "tiled_matmul"
// CHECK:       loop.pipeline
// CHECK:         loop.fetch %w{{.*}} packed true
// CHECK:         loop.fetch %x{{.*}} count 4
// CHECK:       } then {
// CHECK:         loop.multiply
// CHECK:       loop.if [splits >= 2] {
// CHECK-NEXT:    loop.grid
// CHECK:       loop.weight split_floats(gather(
// CUDA:        TF_KERNEL({{256|384}}) k_tiled_matmul_g0(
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
// CHOICE:      nn.attention {{.*}}#nn.schedule<tiled_attention>
// CHECK-LABEL: loop.kernel "tiled_attention"
// CHECK:       loop.if [s <= 4] {
// CHECK-NOT:     loop.multiply
// CHECK:         loop.pipeline
// CHECK:           loop.multiply {{.*}} columns 32
// CHECK:           loop.across maximum {{.*}} members 4
// CHECK:           loop.multiply {{.*}} columns 64
func.func @main(%q: !nn.tensor<[12, s, 64], f32>) -> !nn.tensor<[12, s, 64], f32> {
  %y = nn.attention %q, %q, %q {scale = 0.125}
  func.return %y : !nn.tensor<[12, s, 64], f32>
}
