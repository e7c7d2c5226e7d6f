# `joint` with a longer schedule, larger scenes and LPIPS, for a GPU.
architecture: joint
options: {widths: [32, 32, 48, 64]}  # channels at strides 2, 4, 8 and 16
start_from: compact
channels: 3
drawn_textures: 160
episode_groups: 16
scenes: [clutter, clutter, clutter, clutter, handheld, handheld, handheld, handheld, slide, slide,
         drive, fly, photo, fine, still, shake]
losses: {matched: 1, correlation: 0.5, detail: 0.15, temporal: 0.5, lpips: 0.15, flow: 0.3}
lpips_frames: 1
weight_decay: 0.05
warm_up_iterations: 100
compile: true
checkpoint_iterations: 4000
validation_scenes: 48
stages:
  - {iterations: 28000, size_px: 192, batch: 20, unrolled_steps: 12, learning_rate: [0.0018, 0.0]}
