import json
import multiprocessing
import runpy
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import torch

import torch_npu

CHIPS = ["default", "edge-tpu", *({"base": "default", "cores": cores} for cores in (1, 2, 3))]


def test_processes_give_the_records_of_a_plain_sweep(small_net, tmp_path):
    torch_npu.export(torch.export.export(small_net[0], small_net[1:]), tmp_path / "net.npu")
    expected = torch_npu.sweep(tmp_path / "net.npu", CHIPS)
    assert expected[0]["modelled_seconds"] == torch_npu.estimate(tmp_path / "net.npu").seconds
    assert expected[1]["modelled_seconds"] is None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert torch_npu.sweep(tmp_path / "net.npu", CHIPS, executor=executor) == expected


def test_threads_build_the_model_once_and_pass_on_its_error(small_net):
    calls = []
    with ThreadPoolExecutor(3) as executor:
        found = torch_npu.sweep(lambda: calls.append(1) or small_net, CHIPS, precision="int8", executor=executor)
        assert (len(calls), len(found)) == (1, len(CHIPS))
        with pytest.raises(TypeError, match="a function that returns a module"):
            torch_npu.sweep(small_net[0], CHIPS, executor=executor)


def test_the_command_takes_an_executor(npu, tmp_path):
    (tmp_path / "pool.py").write_text("from concurrent.futures import ThreadPoolExecutor as make\nother = dict")
    command = "sweep net.py:build --set cores=1:8:4 --operating-points --json"
    assert json.loads(npu(f"{command} --executor pool.py:make")) == json.loads(npu(command))
    assert "returns a concurrent.futures.Executor" in npu(f"{command} --executor pool.py:other")


def test_a_dask_cluster_gives_the_same_records(npu):
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    build = runpy.run_path("net.py")["build"]
    with distributed.Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
        assert torch_npu.sweep(build, CHIPS[2:], executor=client.get_executor()) == torch_npu.sweep(build, CHIPS[2:])


def test_a_profiler_that_samples_frames_adds_no_outputs():
    """As a Dask worker's does."""

    def program(x, is_sampled):
        hidden = x @ x
        if is_sampled:
            threading.Thread(target=lambda frame: time.sleep(0.1), args=(sys._getframe(),)).start()
        return hidden @ x

    for is_sampled in (False, True):
        assert torch_npu.estimate(program, torch.empty(64, 64), is_sampled).dram_bytes == 4 * 64 * 64 * 4
