# The paper's two stages, small enough to train in an hour on one CPU core.
instrument: {z_min_mm: 5, z_max_mm: 200, particles: opaque}
data: {holograms: 160, holograms_per_job: 40, side_pixels: 2048}
training: {crop_pixels: 128, crops_per_epoch: 2400, schedule: cosine}
csfm: {width: 16, inner_width: 16, layers: 1, modes: 128, batch: 4, learning_rate: 0.004, steps: 12000}
unet: {width: 8, inner_width: 16, levels: 4, skip_blocks: 1, neck_blocks: 2, batch: 4, learning_rate: 0.003, steps: 14400}
