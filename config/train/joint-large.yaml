# A wider and deeper `joint`, for a GPU.
architecture: joint
options: {widths: [48, 64, 96, 160], blocks: 1}
channels: 3
drawn_textures: 200
losses: {matched: 1, correlation: 0.15, detail: 0.15, temporal: 0.5, lpips: 0.15, flow: 0.35}
lpips_frames: 1
weight_decay: 0.1
warm_up_iterations: 100
compile: true
checkpoint_iterations: 2000
validation_scenes: 48
stages:
  - {iterations: 4000, size_px: 192, batch: 24, unrolled_steps: 10, learning_rate: [0.002, 0.0]}
