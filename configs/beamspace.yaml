# The beamspace network, for the scanner of the paper's study alone. It shares study.yaml's dataset.
data:
  cohort:
    frames_per_scan: 1
recipe:
  grid: {stop_m: 0.04, depths: 512}
subsampling:
  keep_every: 2
model:
  network: beamspace
train:
  steps: 10000
  batch_size: 4
  crop: [64, 24]
  margin: 3
  optimiser: muon
  learning_rate: 0.003
  momentum: 0.95
  schedule: cosine
  scales: 1
  ms_ssim_weight: 0.9
  stripe_weight: 10
  texture_weight: 30
  validate_every: 1000
  validation_frames: 8
  cache_gb: 4
