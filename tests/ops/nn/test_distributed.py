"""Data-parallel training in two processes, which share one cache that starts empty."""

import os
import subprocess
import sys

import pytest
import torch


def model_and_data():
    torch.manual_seed(0)
    layers = torch.nn.Linear(24, 40), torch.nn.Tanh(), torch.nn.Linear(40, 24)
    return torch.nn.Sequential(*layers), torch.randn(2, 20, 24)


def train(rank, folder):
    from tegula import ops

    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    model, data = model_and_data()
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    with ops.use() as log:
        torch.nn.functional.mse_loss(parallel(data[rank]), data[rank]).backward()
    torch.save(([parameter.grad for parameter in model.parameters()], dict(log.handled)), f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_two_processes_get_the_gradients_of_one(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    environment = {**os.environ, **loopback, "TEGULA_CACHE_DIR": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    workers = [subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment) for rank in range(2)]
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    model, data = model_and_data()
    torch.nn.functional.mse_loss(model(data), data).backward()
    for rank in range(2):
        gradients, handled = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(gradients, [parameter.grad for parameter in model.parameters()])
        assert (handled["addmm"], handled["mm"]) == (2, 3)


if __name__ == "__main__":
    train(int(sys.argv[1]), sys.argv[2])
