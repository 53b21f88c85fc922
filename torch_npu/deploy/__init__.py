"""Writes, loads and inspects ``.npu`` files. Private."""
