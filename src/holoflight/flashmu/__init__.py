"""The compact FLASHµ detector: whiten and refocus, U-net, fit, subtract."""
