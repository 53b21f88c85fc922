import inspect

from tvm.s_tir import meta_schedule


def test_tvms_own_constructor_still_imports_every_intrinsic_and_passes_these_arguments():
    source = "".join(inspect.getsource(meta_schedule.TuneContext.__init__).split())
    assert "importtvm.s_tir.tensor_intrin" in source
    assert "mod,target,space_generator,search_strategy,task_name,num_threads,rand_state,get_logging_func" in source
