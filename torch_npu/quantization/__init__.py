"""Post-training quantisation of exported programs, into the quantize and dequantize ops that PyTorch defines."""
