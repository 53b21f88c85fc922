"""The eager kernels that only put native ops together. It may import ``compat``, and nothing else of this package."""

import torch

from torch_npu._kernels import least_squares, scaled_products, sparse

_libraries: list[torch.library.Library] = []


def register() -> None:
    library = torch.library.Library("aten", "IMPL")
    for op, kernel in {**scaled_products.KERNELS, **least_squares.KERNELS}.items():
        library.impl(op, kernel, "PrivateUse1")
    _libraries.extend([library, sparse.register(library)])
