# The bundled, narrow `cgan-depth`: 3/16 of the paper's width and five levels, for one CPU core.
architecture: cgan
options: {width: 12, levels: 5, output: relative_depth}
channels: 3
stacking: sbn
events_per_pixel: 0.5
drawn_textures: 120
scenes: [handheld, slide, slide, drive, fly]
mirrors: [across]
losses: {adversarial: 1, l1: 500}
discriminator_width: 8
checkpoint_iterations: 2000
stages:
  - {iterations: 8000, size_px: 128, batch: 6, learning_rate: [0.003, 0.0]}
