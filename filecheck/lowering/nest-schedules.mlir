// RUN: tenfold-opt %s --verify-roundtrip -p 'lower{target="x86-64-v3"}' | filecheck %s
// RUN: tenfold-opt %s -p 'bufferize{target="x86-64-v3"},expand-schedules,schedule-nests' | filecheck %s --check-prefix=WHOLE
// RUN: sed 's/threads = \[strip\]/blocks = [strip, i0], threads = [i1]/' %s | tenfold-opt -p 'lower{target="cuda-sm90"}' | filecheck %s --check-prefix=GPU

func.func @main(%x: !nn.tensor<[8, 256], f32>) -> !nn.tensor<[8, 256], f32> {
  %y = nn.neg %x {schedule = #nn.schedule<generic, split = [strip = i1 by 128], unroll = [i0 by 2], threads = [strip]>}
  func.return %y : !nn.tensor<[8, 256], f32>
}

// CHECK:      loop.for unit = 0 to 2 {
// CHECK-NEXT:   loop.for i = 0 to 8 step 2 {
// CHECK-NEXT:     loop.for i1 = 128 * unit to 128 * unit + 128 step 8 {
// CHECK-NEXT:       loop.load %x[256 * i + i1] : 8xf32
// CHECK-NEXT:       loop.load %x[256 * i + i1 + 256] : 8xf32

// WHOLE: loop.nest [i to 8, i1 to 256] parallel true schedule <split = [tile = i1 by 128], order = [tile, i, i1], unroll = [i by 2], lanes = i1, threads = [tile]>

// GPU:      loop.grid block to 8, thread to 32 {
// GPU:        loop.load {{.*}} : 4xf32
// GPU-NEXT:   loop.load {{.*}} + 256] : 4xf32
