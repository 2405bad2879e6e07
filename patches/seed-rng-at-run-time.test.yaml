include: xla/hlo/transforms/expanders/rng_expander.h
pass: xla::RngExpander()
partitions: 4
cases:
  - name: a replicated rng
    module: |
      HloModule on_every_device
      ENTRY main {
        low = f32[] constant(0), sharding={replicated}
        high = f32[] constant(1), sharding={replicated}
        ROOT noise = f32[4] rng(low, high), distribution=rng_uniform, sharding={replicated}
      }
    stock: {lacks: [GetRngSeed, partition-id], devices: agree}
    patched: {has: [GetRngSeed, partition-id], devices: agree}

  - name: a tiled rng
    module: |
      HloModule tiled
      ENTRY main {
        low = f32[] constant(0), sharding={replicated}
        high = f32[] constant(1), sharding={replicated}
        ROOT noise = f32[16] rng(low, high), distribution=rng_uniform, sharding={devices=[4]<=[4]}
      }
    stock: {lacks: GetRngSeed}
    patched: {has: GetRngSeed, devices: differ}
