# Five frames, two of them for testing, and the network of plugin/.
data:
  split: {test_fraction: 0.4}
  cohort:
    subjects: 5
    anatomies: [carotid]
    sides: [left]
    views: [transverse]
    frames_per_scan: 1
    scanner:
      elements: 16
      channels: 8
      transmit_elements: 7
      depth_m: 0.004
      focus_m: 0.003
      sampling_frequency_hz: 30.0e+6
subsampling: {keep_every: 2}
model: {network: small}
# Runs on different devices differ in rounding. The usual rate would amplify that, and so would
# MS-SSIM, whose gradient jumps where an untrained network's score passes zero.
train: {steps: 40, loss: l1, learning_rate: 2.0e-5, validate_every: 10, batch_size: 4, crop: [32, 16]}
