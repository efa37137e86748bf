"""`autotune` and `heuristics`. Timers here are scripted, so that the winner is known."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import Config, disk_cache
from tegula.runtime import parallel, timing, winners
from tegula.runtime.autotuner import AutotunerError

BLOCKS = [Config({"BLOCK": block}) for block in (16, 32, 64)]


def grid(meta):
    return (tegula.cdiv(meta["n"], meta["BLOCK"]),)


def make_update():
    @tegula.jit
    def update(x, total, n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK != 8, "too small")
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + i, i < n, 0)
        tl.store(x + i, values + 1, i < n)
        tl.atomic_add(total, tl.sum(values))

    return update


def tuned(configs=BLOCKS, key=("n",), **keywords):
    return tegula.autotune(configs, key, reset_to_zero=["total"], restore_value=["x"], **keywords)(make_update())


def run(kernel, n=100, launch=lambda launcher, *arguments: launcher(*arguments), dtype=np.int32):
    x, total = np.arange(n, dtype=dtype), np.zeros(1, np.int32)
    launch(kernel[grid], x, total, n)
    np.testing.assert_array_equal(x, np.arange(n) + 1)
    assert total[0] == n * (n - 1) // 2


class Script:
    """A timer that reports these times in turn."""

    def __init__(self, *times):
        self.times, self.calls = times, 0

    def __call__(self, call, quantiles):
        call()
        call()
        self.calls += 1
        return [self.times[(self.calls - 1) % len(self.times)]] * len(quantiles)


def test_tuning_leaves_the_arguments_as_one_launch_would(target, cache_folder):
    run(tuned(), launch=target.launch)


def test_the_fastest_wins_once_for_each_key_dtype_and_target(cache_folder):
    timer = Script(3, 1, 2)
    kernel = tuned(do_bench=timer)
    run(kernel)
    run(kernel)
    assert (kernel.best_config, timer.calls) == (BLOCKS[1], 3)
    run(kernel, n=50)
    run(kernel, dtype=np.int16)
    with tegula.target("interpreter"):
        run(kernel)
    assert timer.calls == 12


def test_an_array_in_the_key_stands_for_its_shape(cache_folder):
    timer = Script(1)
    kernel = tuned(key=["x"], do_bench=timer)
    for n in 100, 100, 50:
        run(kernel, n)
    assert timer.calls == 6


def test_configurations_that_do_not_fit_are_skipped(cache_folder):
    kernel = tuned([Config({"BLOCK": 8}), *BLOCKS], do_bench=Script(5, 4, 6))
    run(kernel)
    assert kernel.best_config == BLOCKS[1]
    with pytest.raises(tegula.CompileTimeAssertionFailure, match="too small"):
        run(tuned([Config({"BLOCK": 8}), Config({"BLOCK": 8}, num_warps=2)]))


def test_a_configuration_that_needs_too_much_shared_memory_is_skipped(cache_folder):
    @tegula.jit
    def square(x, out, K: tl.constexpr):
        i, k = tl.arange(0, 64), tl.arange(0, K)
        a = tl.load(x + i[:, None] * 16 + k[None, :], k[None, :] < 16, 0)
        tl.store(out + i[:, None] * 64 + i[None, :], tl.dot(a, a.T))

    x, out = np.ones((64, 16), np.float16), np.zeros((64, 64), np.float32)
    kernel = tegula.autotune([Config({"K": 4096}, num_warps=8), Config({"K": 16})], [])(square)
    with tegula.target("simulator"):
        with pytest.raises(tegula.OutOfResources, match="shared memory"):
            square[(1,)](x, out, 4096, num_warps=8)
        kernel[(1,)](x, out)
    assert kernel.best_config.kwargs == {"K": 16} and (out == 16).all()


def test_the_cpu_compiles_and_times_once_what_differs_only_in_warps_and_stages(builds):
    timer = Script(2, 1)
    configs = [Config({"BLOCK": block}, warps, stages) for block in (16, 32) for warps in (2, 8) for stages in (1, 4)]
    kernel = tuned(configs, do_bench=timer)
    run(kernel)
    assert (len(builds), timer.calls, kernel.best_config) == (2, 2, configs[4])


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux forks for this")
def test_candidates_compile_in_child_processes(builds, monkeypatch):
    monkeypatch.setenv("TEGULA_COMPILE_JOBS", "2")
    monkeypatch.setenv("TEGULA_CACHE_LIMIT_MB", "0")  # The code must come back without the disk cache.
    monkeypatch.setattr(parallel, "WORTHWHILE_SECONDS", 1e-9)
    run(tuned([Config({"BLOCK": 2**power}) for power in range(3, 9)]))
    assert len(builds) == 1


def test_pruning(cache_folder):
    def early(configs, arguments, **keywords):
        return [config for config in configs if config.kwargs["BLOCK"] < arguments["n"]]

    timer = Script(1)
    model = lambda BLOCK, num_warps, **_: -BLOCK
    kernel = tuned(prune_configs_by={"early_config_prune": early, "perf_model": model, "top_k": 1}, do_bench=timer)
    run(kernel, 50)
    assert (kernel.best_config, timer.calls) == (BLOCKS[1], 0)
    with pytest.raises(AutotunerError, match="no configuration"):
        run(kernel, 5)


def test_hooks(cache_folder):
    events = []
    configs = [Config({"BLOCK": b}, pre_hook=lambda named: events.append(named["BLOCK"])) for b in (16, 32)]
    kernel = tegula.autotune(
        configs,
        [],
        pre_hook=lambda named, reset_only=False: events.append("reset" if reset_only else "pre"),
        post_hook=lambda named, exception: events.append(exception),
        do_bench=Script(2, 1),
    )(make_update())
    kernel[grid](np.zeros(4, np.int32), np.zeros(1, np.int32), 4)
    assert events == [*[16, "pre", None] * 2, *[32, "pre", None] * 2, "reset", 32]


def test_a_keyword_that_the_tuner_chooses_is_refused():
    with pytest.raises(ValueError, match="the tuner chooses BLOCK"):
        tuned()[grid](np.zeros(4, np.int32), np.zeros(1, np.int32), 4, BLOCK=16)


def test_heuristics_see_earlier_heuristics_and_the_configuration(cache_folder):
    values = {"half": lambda named: named["WIDTH"] // 2, "BLOCK": lambda named: named["half"]}

    @tegula.autotune([Config({"WIDTH": 8}), Config({"WIDTH": 32})], [], do_bench=Script(2, 1))
    @tegula.heuristics(values)
    @tegula.jit
    def kernel(out, half, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
        tl.store(out, half * 100 + BLOCK)

    out = np.zeros(1, np.int32)
    kernel[(1,)](out)
    assert out[0] == 1616


def test_warmup_compiles_every_configuration(builds):
    kernels = tuned().warmup(np.dtype("int32"), np.dtype("int32"), 100, grid=grid)
    assert len({kernel.hash for kernel in kernels}) == len(builds) == 3


def test_winners_are_kept_on_disk_unless_refused(cache_folder):
    run(tuned(do_bench=Script(3, 2, 1)))
    timer = Script(1, 2, 3)
    again = tuned(do_bench=timer)
    run(again)
    assert (again.best_config, timer.calls) == (BLOCKS[2], 0)
    run(tuned(do_bench=timer, cache_results=False))
    run(tuned(BLOCKS[:2], do_bench=timer))
    assert timer.calls == 5


def test_a_first_launch_zeroes_whether_or_not_the_winner_was_on_disk(cache_folder):
    for _ in range(2):
        total = np.full(1, 77, np.int32)
        tuned()[grid](np.ones(5, np.int32), total, 5)
        assert total[0] == 5


def test_a_record_of_format_1_still_opens(cache_folder, monkeypatch):
    """Its name holds a digest of `update`'s source, so neither may change."""
    monkeypatch.setattr(timing.Place, "describe", lambda place: "a machine")
    shutil.copytree(Path(__file__).with_name("tuning_format_1"), cache_folder / "tuning")
    (cache_folder / "tuning").chmod(0o700)
    timer = Script(1)
    kernel = tuned([Config({"BLOCK": 8}), *BLOCKS], do_bench=timer)
    run(kernel)
    assert (kernel.best_config, timer.calls) == (BLOCKS[1], 0)


def test_a_record_from_a_later_format_is_measured_again(cache_folder):
    run(tuned(do_bench=Script(1)))
    (entry,) = disk_cache.entries(disk_cache.TUNING)
    later = {"version": winners.FORMAT_VERSION + 1}
    disk_cache.store(disk_cache.TUNING, Path(entry.path).name, json.dumps(later).encode())
    timer = Script(1)
    run(tuned(do_bench=timer))
    assert timer.calls == 3


def test_ctrl_c_while_tuning_restores_the_arguments_and_keeps_nothing(cache_folder):
    kernel, launches = tuned(), []

    def interrupt(description):
        launches.append(description)
        if len(launches) == 4:
            raise KeyboardInterrupt

    x = np.arange(100, dtype=np.int32)
    with tegula.knobs.runtime.scope(), pytest.raises(KeyboardInterrupt):
        tegula.knobs.runtime.launch_exit_hook = interrupt
        kernel[grid](x, np.zeros(1, np.int32), 100)
    np.testing.assert_array_equal(x, np.arange(100))
    assert not kernel.cache and not disk_cache.entries(disk_cache.TUNING)
    run(kernel)
