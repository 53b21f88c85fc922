"""The ``torch.compile`` backend. Private: it is reached by the name ``"npu"``."""
