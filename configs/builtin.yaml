# The built-in model. launch/builtin.sh trains it and copies its weights into the package.
data:
  cohort:
    varied: true
    subjects: 240
    anatomies: [carotid, forearm]
    sides: [left]
    views: [transverse]
    frames_per_scan: 1
  split: {test_fraction: 0.04, validation_fraction: 0.07}
recipe:
  grid: {depths: 336}
subsampling:
  keep_every: 2
model:
  network: beamspace
train:
  further_subsamplings:
    - {keep_every: 4}
    - {keep_every: 2}
    - {keep_every: 8}
    - {keep_every: 2}
    - {keep_every: 4}
    - {keep_every_channel: 2}
    - {keep_every: 2}
    - {keep_every: 4}
    - {keep_every: 2, pattern: random}
    - {keep_every: 2}
    - {keep_every_channel: 4}
    - {keep_every: 1}
  steps: 20000
  batch_size: 4
  crop: [64, 24]
  margin: 3
  optimiser: muon
  learning_rate: 0.002
  momentum: 0.95
  schedule: cosine
  scales: 1
  ms_ssim_weight: 0.9
  stripe_weight: 10
  texture_weight: 30
  relative: true
  validate_every: 2000
  cache_gb: 4
