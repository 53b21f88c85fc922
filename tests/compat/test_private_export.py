import torch

from torch_npu.compat.private_export import default_decompositions


def test_the_table_of_decompositions_follows_a_library_that_is_defined_later():
    earlier = default_decompositions()
    library = torch.library.Library("defined_later", "DEF")
    try:
        library.impl(library.define("twice(Tensor x) -> Tensor"), lambda x: x * 2, "CompositeImplicitAutograd")
        later = default_decompositions()
        assert later.keys() - earlier.keys() == {torch.ops.defined_later.twice.default}
        assert later.keys() == torch.export.default_decompositions().materialize().keys()
    finally:
        library._destroy()
