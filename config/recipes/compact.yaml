# The shipped detector. Its examples are in pixels and depths of focus, so it serves any optics.
training: {network: compact, crop_pixels: 96, crops_per_epoch: 8000, schedule: cosine, mixed_precision: false}
data: {holograms: 1200, holograms_per_job: 300}
unet: {steps: 8000, batch: 16, learning_rate: 0.006}
