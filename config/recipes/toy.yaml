# The experiment of FLASHµ's Fig. 4, a 6 µm particle beside a 100 µm one at 200 mm, with the reduced networks.
instrument: {z_min_mm: 5, z_max_mm: 200, particles: opaque}
data: {set: toy, holograms: 4000, holograms_per_job: 1000, side_pixels: 512}
training: {crop_pixels: 128, crops_per_epoch: 1200, schedule: cosine}
csfm: {width: 16, inner_width: 16, layers: 1, modes: 64, batch: 4, learning_rate: 0.004, steps: 3000}
unet: {width: 8, inner_width: 16, levels: 4, skip_blocks: 1, neck_blocks: 2, batch: 4, learning_rate: 0.003, steps: 3000,
  heat_weight: 100}
