# What `holoflight adapt` runs: the shipped detector, fine-tuned on hybrid holograms.
training: {network: compact, crop_pixels: 96, crops_per_epoch: 4000, schedule: cosine, mixed_precision: false}
data: {set: hybrid, holograms: 300, holograms_per_job: 150}
unet: {steps: 2000, batch: 16, learning_rate: 0.002}
