"""One rank of test_collectives.py, which compares each collective with what gloo carries.

usage: rank_checks.py STORE RANK WORLD_SIZE DEVICE
"""

import datetime
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed
from torch.testing import assert_close

import kiln

STORE, RANK, WORLD, DEVICE = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
NEXT, PREVIOUS = (RANK + 1) % WORLD, (RANK - 1) % WORLD


def of_each_rank(tensor):
    gathered = [torch.empty_like(tensor, device="cpu") for _ in range(WORLD)]
    distributed.all_gather(gathered, tensor.cpu())
    return torch.stack(gathered).to(DEVICE)


def check_all_reduce(comm):
    x = torch.randn(5, 64, device=DEVICE)
    total = x.to("cpu", copy=True)
    distributed.all_reduce(total)
    for path in "auto", "one_shot", "two_shot":
        assert_close(comm.all_reduce(x, path=path).cpu(), total)
    error = (comm.all_reduce(x, path="int4").cpu() - total).abs().max()
    assert 1e-3 < error < 0.154 * WORLD * of_each_rank(x).abs().max()
    if DEVICE == "cpu":
        np.testing.assert_allclose(comm.all_reduce(x.numpy()), total.numpy(), atol=1e-5)
    assert comm.all_reduce(x, x) is x
    assert_close(x.cpu(), total)


def check_all_reduce_rmsnorm(comm):
    x, residual = torch.randn(2, 5, 64, device=DEVICE)
    weight, total = torch.linspace(-1, 2, 64, device=DEVICE), of_each_rank(x).sum(0) + residual
    y = comm.all_reduce_rmsnorm(x, weight, residual=residual, epsilon=0.5, path="two_shot")
    assert_close(residual, total)
    assert_close(y, torch.nn.functional.rms_norm(total, [64], weight, 0.5))


def check_scatter_and_gather(comm):
    x = torch.randn(2 * WORLD, 8, device=DEVICE)
    assert_close(comm.reduce_scatter(x), of_each_rank(x).sum(0).chunk(WORLD)[RANK])
    assert torch.equal(comm.all_gather(x), of_each_rank(x).flatten(0, 1))
    assert comm.all_gather(torch.tensor(RANK, device=DEVICE)).tolist() == list(range(WORLD))


def check_all_to_all(comm):
    send = torch.randn(WORLD, 4, 8, device=DEVICE)
    counts = (torch.arange(WORLD, device=DEVICE) + 2 * RANK) % 5
    received, received_counts = comm.all_to_all(send, counts)
    assert torch.equal(received_counts, of_each_rank(counts)[:, RANK])
    sent = of_each_rank(send)[:, RANK]
    for source, count in enumerate(received_counts.tolist()):
        assert torch.equal(received[source, :count], sent[source, :count])


def check_sends(comm):
    x = torch.randn(3, 8, device=DEVICE)
    sent = of_each_rank(x)
    assert torch.equal(comm.send_receive(x, NEXT, PREVIOUS), sent[PREVIOUS])
    if RANK == 0:
        comm.send(x, 1)
    if RANK == 1:
        assert torch.equal(comm.receive(torch.empty_like(x), 0), sent[0])


def check_experts(comm):
    """Expert e multiplies by e + 1."""
    experts, x = 2 * WORLD, torch.randn(5, 16, device=DEVICE)
    weights, ids = torch.rand(5, experts, device=DEVICE).topk(2)
    all_x, all_ids, all_weights = comm.dispatch(x, ids.int(), weights, experts)
    assert torch.equal(all_ids, of_each_rank(ids.int()).flatten(0, 1))
    gains = (all_weights * (all_ids + 1) * (all_ids // 2 == RANK)).sum(1, keepdim=True)
    y = comm.combine(all_x * gains, all_ids, experts)
    assert_close(y, x * (weights * (ids + 1)).sum(1, keepdim=True))


def check_a_group_of_some_ranks():
    members = [0, WORLD - 1]
    group = distributed.new_group(members)
    if RANK not in members:
        with pytest.raises(kiln.ArgumentError, match="not in 'group'"):
            kiln.Communicator.from_process_group(group, DEVICE)
        return
    with kiln.Communicator.from_process_group(group, DEVICE) as comm:
        assert (comm.rank, comm.world_size) == (members.index(RANK), 2)
        assert comm.all_gather(torch.tensor([RANK], device=DEVICE)).tolist() == members


def check_failures():
    with pytest.raises(kiln.ArgumentError, match="heap_bytes"):
        kiln.Communicator.from_process_group(device=DEVICE, heap_bytes=(RANK + 1) << 20)
    comm = kiln.Communicator.from_process_group(device=DEVICE, timeout_seconds=0.2)
    if RANK == 0:
        comm.all_reduce(torch.ones(8, device=DEVICE))
        with pytest.raises(kiln.TimedOutError, match="rank"):
            comm.synchronize()
    with pytest.raises(kiln.TimedOutError):
        comm.close()


def check_the_manuals_sample():
    page = (Path(__file__).parents[2] / "docs/distributed.md").read_text()
    (sample,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(sample, scope := {})
    assert_close(scope["total"].to(DEVICE), of_each_rank(scope["x"]).sum(0))


if DEVICE == "cuda":
    torch.cuda.set_device(RANK % torch.cuda.device_count())
patience = datetime.timedelta(seconds=120)
distributed.init_process_group("gloo", f"file://{STORE}", patience, WORLD, RANK)
torch.manual_seed(RANK)
with kiln.Communicator.from_process_group(device=DEVICE, one_shot_max="1K") as comm:
    assert (comm.rank, comm.world_size, comm.info().one_shot_max) == (RANK, WORLD, 1024)
    assert [comm.path_for(size) for size in (1024, 1025)] == ["one_shot", "two_shot"]
    check_all_reduce(comm)
    check_all_reduce_rmsnorm(comm)
    check_scatter_and_gather(comm)
    check_all_to_all(comm)
    check_sends(comm)
    check_experts(comm)
    with pytest.raises(kiln.ArgumentError, match=f"'x' has 7 rows, which {WORLD} ranks"):
        comm.reduce_scatter(torch.ones(7, device=DEVICE))
check_a_group_of_some_ranks()
check_failures()
check_the_manuals_sample()
distributed.destroy_process_group()
print("all agree")
