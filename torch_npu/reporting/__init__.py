"""What ``torch_npu.report()`` gathers, and how it is shown. Private."""
