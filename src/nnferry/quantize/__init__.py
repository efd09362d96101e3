"""Weight compression, calibration and int8. It only inserts `quantize` and `dequantize`; the writers do the rest."""
