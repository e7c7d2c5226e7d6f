# The bundled, narrow `e2vidx`: a quarter of the paper's width, for under an hour of one CPU core.
# LPIPS would cost many times what this network does, so the loss is `compact`'s.
architecture: e2vidx
options: {width: 8}
channels: 5
stacking: voxel
drawn_textures: 120
checkpoint_iterations: 1000
stages:
  - {iterations: 5000, size_px: 64, batch: 6, unrolled_steps: 8, learning_rate: [0.005, 0.002]}
  - {iterations: 1500, size_px: 96, batch: 4, unrolled_steps: 10, learning_rate: [0.002, 0.0]}
