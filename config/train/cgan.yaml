# The bundled, narrow `cgan`: 3/16 of the paper's width and five levels, for one CPU core.
architecture: cgan
options: {width: 12, levels: 5, output: image}
channels: 3
stacking: sbn
events_per_pixel: 0.5
drawn_textures: 120
losses: {adversarial: 1, l1: 50, matched: 150}
discriminator_width: 8
checkpoint_iterations: 2000
stages:
  - {iterations: 12000, size_px: 96, batch: 10, learning_rate: [0.003, 0.0]}
