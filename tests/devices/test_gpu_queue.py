"""How many workers may use one GPU at once."""

import threading
import time

import pytest

from tests.helpers.processes import wait_until
from tvm_harness.devices import gpu_queue


@pytest.mark.parametrize(("gibibytes", "most"), [(1.5, 1), (4, 4), (80, 6)])
def test_workers_share_a_gpu_as_far_as_its_memory_goes(monkeypatch, tmp_path, gibibytes, most):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", tmp_path.name)
    inside, counts, may_leave = [], [], threading.Event()

    def work():
        with gpu_queue.share_of_the_gpu(gpu_queue.share_needed(0, int(gibibytes * 2**30))):
            inside.append(1)
            counts.append(len(inside))
            may_leave.wait()
            inside.pop()

    threads = [threading.Thread(target=work) for _ in range(6)]
    for thread in threads:
        thread.start()
    wait_until(lambda: len(inside) == most)
    time.sleep(0.2)
    may_leave.set()
    for thread in threads:
        thread.join()
    assert max(counts) == most
    assert len(counts) == 6
