"""Quantisation of exported programs, into the quantize and dequantize ops that PyTorch defines, and of ONNX files.

``graph`` turns a program into one with a slot for each layer and each rounding, and ``numerics`` has what fills them.
It may import ``timing``, ``deploy`` and what is below them.
"""
