# NCAR's HOLODEC-II: 4872 × 3248 pixels at about 3 Hz.
instrument:
  wavelength_nm: 355
  pixel_um: 2.96
  z_min_mm: 14
  z_max_mm: 158
