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
