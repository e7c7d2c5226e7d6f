# E2VIDX as Hou et al. trained it, for a GPU. Give COCO's images as --photos.
architecture: e2vidx
options: {width: 32, variant: full}  # or grp, or sub
channels: 5
stacking: voxel
vary_stacking: false
scenes: [photo]
thresholds: [0.18, 0.03]
drawn_textures: 4
mirrors: [across]
rotation_deg: 20
losses: {ssim: 1, lpips: 1}
lpips_backbone: vgg19
optimiser: adam
betas: [0.9, 0.999]
warm_up_iterations: 1000
stages:  # 200 epochs of 950 sequences, 4 at a time
  - {iterations: 47500, size_px: 128, batch: 4, unrolled_steps: 40, learning_rate: [0.0005, 0.0005]}
