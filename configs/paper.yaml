# The paper's study at full size: 19 subjects, 16 scans each, 19 frames per scan.
# Its dataset takes 105 GB, and training needs a GPU.
data:
  cohort:
    subjects: 19
    frames_per_scan: 19
    scanner:
      elements: 128
      channels: 64
      center_frequency_hz: 7.0e+6
      depth_m: 0.04
      focus_m: 0.02
recipe:
  grid: {stop_m: 0.04, depths: 512}
  dynamic_range_db: 50
subsampling:
  keep_every: 2
model:
  filters: 64
  dropout: 0.2
train:
  steps: 50000
  batch_size: 4
  learning_rate: 0.01
  momentum: 0.9
  loss: mix
  ms_ssim_weight: 0.84
  validate_every: 1000
  cache_gb: 1  # of 61 GB of features; the rest are cached on disk
