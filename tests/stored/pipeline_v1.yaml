version: 1
steps:
- step: rotate_vertical
  reason: The cameras stand anywhere.
  angle: {uniform: [-3.14, 3.14]}
  about: body
- step: mirror
  prob: 0.5
- prob: 0.8
  one_of:
  - step: scale
    factor: {log_uniform: {low: 0.5, high: 2}}
  - step: translate
    x: {normal: [0, 0.1]}
    z: {choice: {values: [0, 1], weights: [3, 1]}}
  weights: [2, 1]
- some_of:
  - step: reverse_time
  - step: time_warp
    strength: {float32: 0.25}
  count: 1
skeleton: smpl22
adaptive: true
notes:
- Written by hand.
