# The paper's study at a size that two cores can train: one frame per scan, and half the filters.
data:
  cohort:
    frames_per_scan: 1
recipe:
  grid: {stop_m: 0.04, depths: 512}
subsampling:
  keep_every: 2
model:
  filters: 32
  dropout: 0.05
train:
  steps: 3000
  batch_size: 12
  crop: [32, 32]
  schedule: cosine
  validate_every: 250
  validation_frames: 8
  cache_gb: 3.5
