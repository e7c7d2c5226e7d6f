# Trains `compact`:
#   event-recon train config/train/compact.yaml --photos PHOTOS --out runs/compact
architecture: compact
options: {widths: [32, 32, 48, 64]}  # channels at 1/2, 1/4, 1/8 and 1/16 of the sensor's size
channels: 3
drawn_textures: 120
precision: bfloat16  # float32 is faster on a CPU without bfloat16 instructions
lpips_frames: 1
stages:  # small scenes teach detail cheaply; larger and longer ones teach shading and memory
  - {iterations: 10000, size_px: 64, batch: 8, unrolled_steps: 8, learning_rate: [0.004, 0.00332]}
  - {iterations: 9000, size_px: 96, batch: 5, unrolled_steps: 10, learning_rate: [0.003, 0.00216]}
  - {iterations: 19000, size_px: 96, batch: 5, unrolled_steps: 10, learning_rate: [0.0024, 0.0015]}
  - {iterations: 4000, size_px: 128, batch: 4, unrolled_steps: 12, learning_rate: [0.0015, 0.00119]}
  - {iterations: 7000, size_px: 128, batch: 4, unrolled_steps: 12, learning_rate: [0.00119, 0.0005],
     scenes: &mixed [handheld, handheld, handheld, slide, slide, clutter, clutter, clutter,
                     drive, fly, photo, still, shake]}
  - {iterations: 2500, size_px: 160, batch: 3, unrolled_steps: 12, learning_rate: [0.0005, 0.0002],
     scenes: *mixed}
  - {iterations: 1500, size_px: 128, batch: 4, unrolled_steps: 12, learning_rate: [0.0002, 0.0],
     scenes: *mixed, losses: {matched: 1, lpips: 0.4}}
  - {iterations: 4000, size_px: 128, batch: 4, unrolled_steps: 12, learning_rate: [0.0007, 0.0002],
     scenes: &cluttered [clutter, clutter, clutter, clutter, clutter, handheld, handheld, slide,
                         drive, fly, photo, still, shake]}
  - {iterations: 1000, size_px: 128, batch: 4, unrolled_steps: 12, learning_rate: [0.0002, 0.0],
     scenes: *cluttered, losses: {matched: 1, lpips: 0.8}}
