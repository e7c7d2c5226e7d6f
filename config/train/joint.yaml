# Trains `joint`, the default model, in about 90 minutes of one CPU core:
#   event-recon train config/train/joint.yaml --photos PHOTOS --out runs/joint
architecture: joint
options: {widths: [32, 32, 48, 64]}  # channels at strides 2, 4, 8 and 16
start_from: compact
channels: 3
drawn_textures: 120
episode_groups: 150  # with few running episodes, a small batch fits their sensors
scenes: [clutter, clutter, clutter, clutter, handheld, handheld, handheld, handheld, slide, slide,
         drive, fly, photo, fine, still, shake]
losses: {matched: 1, correlation: 0.5, detail: 0.15, temporal: 0.5, flow: 0.25}
precision: float32
compile: true  # on a CPU, this needs a C++ compiler
checkpoint_iterations: 500
validation_scenes: 8
stages:
  - {iterations: 11500, size_px: 128, batch: 1, unrolled_steps: 12, learning_rate: [0.0006, 0.0]}
