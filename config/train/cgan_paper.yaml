# The event cGAN as Mostafavi, Wang and Yoon trained it, for a GPU. For flow or depth, change
# `output` and remove `scenes`. The other losses that they compared are l1, l2 and lpips, each
# alone or beside adversarial.
architecture: cgan
options: {width: 64, levels: 8, output: image}
channels: 3
stacking: sbn
events_per_pixel: 0.9155  # 60,000 events at 256 x 256
vary_stacking: false
scenes: [photo]
losses: {adversarial: 1, l1: 200}  # pix2pix's weight of 100, for images from 0 to 1
discriminator_width: 64
optimiser: adam
betas: [0.5, 0.999]
warm_up_iterations: 1
stages:  # 150 epochs of 8,500 pairs, 10 at a time
  - {iterations: 127500, size_px: 256, batch: 10, learning_rate: [0.0002, 0.0002]}
