# The bundled `flow-refiner`, which corrects the flow found on `compact`'s images.
architecture: refiner
options: {widths: [32, 32, 48], output: displacement}
channels: 7
drawn_textures: 120
scenes: [handheld, handheld, slide, slide, slide, drive, fly, still, photo]
mirrors: []
losses: {endpoint: 1}
checkpoint_iterations: 2000
validation_scenes: 12
stages:  # sizes are those of the half-size images
  - {iterations: 22000, size_px: 80, batch: 8, learning_rate: [0.003, 0.0008]}
  - {iterations: 18000, size_px: 96, batch: 6, learning_rate: [0.0015, 0.0],
     scenes: [clutter, clutter, clutter, clutter, slide, handheld, handheld, drive, drive, fly, still]}
