# FLASHµ's Table 4, dataset II and appendix C, which are the defaults. It took the authors five days of an A100.
# For their dataset III, add data.set: hybrid and data.empty: FOLDER.
instrument: {z_min_mm: 5, z_max_mm: 200, particles: opaque}
