# The event cGAN at the paper's width, with a short schedule for a GPU.
architecture: cgan
options: {width: 64, levels: 8, output: image}
channels: 3
stacking: sbn
events_per_pixel: 0.5
drawn_textures: 200
losses: {adversarial: 1, l1: 50, matched: 150}
checkpoint_iterations: 2000
stages:
  - {iterations: 4000, size_px: 256, batch: 10, learning_rate: [0.001, 0.0]}
