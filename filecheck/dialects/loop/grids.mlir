// RUN: tenfold-opt %s --split-input-file --verify-diagnostics

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{belongs in a loop.grid}}
  loop.barrier
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{a block is 1 thread, or up to 1024 in 32s}}
  loop.grid b to n, t to 48 {
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    // expected-error @below {{cannot be in a loop.grid}}
    loop.grid c to n, u to 32 {
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    %v = loop.load %x[t] : f32
    // expected-error @below {{its teams must fill the block}}
    %w = loop.across add %v members 32 stride 2 : f32
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    loop.let own = 2 * t
    loop.nest [i to 8] parallel true {
      // expected-error @below {{own is not defined here}}
      %v = loop.load %x[own + i] : f32
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    // expected-error @below {{all threads of a block must reach it alike}}
    loop.nest [i to t] parallel true {
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    loop.pipeline s to n, f to 32 size 1024 depth 2 {
      %a = loop.stage : f32
      // expected-error @below {{is for the block's own threads}}
      loop.barrier
    } then {
      %b = loop.stage : f32
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    loop.pipeline s to n, f to 32 size 1024 depth 2 {
      %a = loop.stage : f32
    } then {
      %b = loop.stage : f32
      %v = loop.load %b[t] : f32
      // expected-error @below {{only a feed writes a stage}}
      loop.store %v, %b[0]
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    loop.pipeline s to n, f to 32 size 1024 depth 2 {
      %a = loop.stage : f32
      // expected-error @below {{whole groups}}
      loop.fetch %x[0] into %a[0] count 32 packed true
    } then {
      %b = loop.stage : f32
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    %sums = loop.local 4 : f32
    loop.pipeline s to n, f to 32 size 1024 depth 2 {
      %a = loop.stage : f32
    } then {
      %b = loop.stage : f32
      // expected-error @below {{needs a multiple of 128 threads}}
      loop.multiply %sums, %b, %b columns 16
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 64 {
    %v = loop.load %x[t] : f32
    %w = loop.across add %v members 64 : f32
    // expected-error @below {{its grid cannot have another, or a team beyond a warp}}
    loop.pipeline s to n, f to 32 size 1024 depth 2 {
      %a = loop.stage : f32
    } then {
      %b = loop.stage : f32
    }
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.grid b to n, t to 32 {
    // expected-error @below {{gives an i1 to the block's own threads}}
    %last = loop.arrive 0 members n : i32
  }
}
