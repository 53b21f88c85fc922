"""The eager kernels that only put native ops together. It may import ``compat``, and nothing else of this package."""

import torch

from torch_npu._kernels import least_squares, scaled_products, sparse, sparse_arithmetic

_libraries: list[torch.library.Library] = []


def register() -> None:
    library = torch.library.Library("aten", "IMPL")
    for op, kernel in {**scaled_products.KERNELS, **least_squares.KERNELS}.items():
        library.impl(op, kernel, "PrivateUse1")
    own = torch.library.Library("npu", "IMPL")
    own.impl("sparse_matmul", sparse_arithmetic.product_on_host, "CPU")
    _libraries.extend([library, own, sparse.register(library)])
