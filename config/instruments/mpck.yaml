# Max Planck CloudKite⁺: 5120 × 5120 pixels at 75 Hz.
instrument:
  wavelength_nm: 355
  pixel_um: 3
  z_min_mm: 20
  z_max_mm: 180
