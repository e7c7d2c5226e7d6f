# E2VIDX at the paper's width, with a short schedule for a GPU.
architecture: e2vidx
options: {width: 32, variant: full}
channels: 5
stacking: voxel
drawn_textures: 200
losses: {matched: 1, lpips: 0.15}
lpips_frames: 1
stages:
  - {iterations: 2000, size_px: 128, batch: 10, unrolled_steps: 12, learning_rate: [0.0015, 0.0]}
