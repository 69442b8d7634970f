# The built-in network, adapted to your own fully sampled recordings: give them with --data.
data:
  cohort: {subjects: 6, sides: [left], views: [transverse], frames_per_scan: 1}
subsampling:
  keep_every: 2
model:
  network: beamspace
train:
  start_from: builtin
  steps: 2000
  batch_size: 4
  crop: [64, 24]
  margin: 3
  optimiser: muon
  learning_rate: 0.001
  momentum: 0.95
  schedule: cosine
  scales: 1
  ms_ssim_weight: 0.9
  stripe_weight: 10
  texture_weight: 30
  relative: true
  validate_every: 250
  validation_frames: 8
