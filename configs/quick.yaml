# A small scanner, cohort and network, which train and evaluate in minutes on two cores.
data:
  cohort:
    subjects: 8
    sides: [left]
    views: [transverse]
    frames_per_scan: 1
    scanner:
      elements: 64
      channels: 32
      transmit_elements: 25
      depth_m: 0.024
      focus_m: 0.015
      sampling_frequency_hz: 30.0e+6
subsampling:
  keep_every: 2
model:
  filters: 16
  dropout: 0.05
train:
  steps: 1000
  batch_size: 12
  crop: [24, 24]
  schedule: cosine
  validate_every: 250
