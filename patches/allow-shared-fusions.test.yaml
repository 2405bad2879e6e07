include: xla/service/hlo_verifier.h
pass: xla::HloVerifier(false, true)
cases:
  - name: two fusions of one computation
    module: |
      HloModule shared
      flip {
        value = f32[4] parameter(0)
        ROOT flipped = f32[4] negate(value)
      }
      ENTRY main {
        x = f32[4] parameter(0)
        once = f32[4] fusion(x), kind=kLoop, calls=flip
        ROOT twice = f32[4] fusion(once), kind=kLoop, calls=flip
      }
    stock: {error: '(?i)fused computation'}
    patched: {has: '(?s)calls=%flip.*calls=%flip'}

  - name: such a module compiles to the right numbers
    module: |
      HloModule executed
      square_and_double {
        value = f32[4] parameter(0)
        doubled = f32[4] add(value, value)
        ROOT product = f32[4] multiply(value, doubled)
      }
      ENTRY main {
        x = f32[4] constant({1, 2, 3, 4})
        unfolded = f32[4] opt-barrier(x)
        once = f32[4] fusion(unfolded), kind=kLoop, calls=square_and_double
        ROOT twice = f32[4] fusion(once), kind=kLoop, calls=square_and_double
      }
    stock: {error: '(?i)fused computation'}
    patched: {result: '\{8, 128, 648, 2048\}'}

  - name: the other checks stay
    module: |
      HloModule shared_and_wrong
      flip {
        value = f32[4] parameter(0)
        ROOT flipped = f32[4] negate(value)
      }
      ENTRY main {
        x = f32[4] parameter(0)
        longer = f32[8] parameter(1)
        once = f32[4] fusion(x), kind=kLoop, calls=flip
        wrong = f32[4] fusion(longer), kind=kLoop, calls=flip
        ROOT sum = f32[4] add(once, wrong)
      }
    stock: {error: .}
    patched: {error: '(?i)shape'}
