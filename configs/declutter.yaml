# The declutter model. launch/declutter.sh trains it and copies its weights into the package.
data:
  cohort:
    varied: wide
    body_wall: true
    subjects: 800
    anatomies: [carotid]
    sides: [left]
    views: [transverse]
    frames_per_scan: 1
  split: {test_fraction: 0.02, validation_fraction: 0.03}
recipe:
  grid: {depths: 336}
  f_number: 1
  dynamic_range_db: 70
  target: clean
subsampling:
  keep_every: 2
model:
  network: declutter
  filters: 32
train:
  further_subsamplings:
    - {keep_every: 1}
    - {keep_every: 4}
    - {keep_every: 2}
    - {keep_every: 1}
    - {keep_every: 2}
    - {keep_every: 4}
  steps: 17500
  batch_size: 4
  crop: [128, 48]
  optimiser: muon
  learning_rate: 0.002
  momentum: 0.95
  weight_decay: 0.05
  schedule: cosine
  scales: 1
  ms_ssim_weight: 0.3
  stripe_weight: 3
  darkening_weight: 60
  relative: true
  validate_every: 1500
  cache_gb: 6
