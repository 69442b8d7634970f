"""Splitting a job between threads, and keeping what does not depend on the frame."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

from deepformer_jax.core.execution import CPU_BLOCK_VALUES, Job
from deepformer_jax.imaging import executors


def multiply(factor, block):
    return factor * block


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("item_count", [1, 7, 8])
def test_items_on_the_host_are_mapped_in_order(item_count, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    items = np.arange(6.0 * item_count).reshape(-1, 3)[::2]
    job = Job(Partial(multiply, 2.0), item_count, CPU_BLOCK_VALUES // 2, items=items)
    np.testing.assert_array_equal(executors.execute_eagerly(job), 2 * items)


@pytest.mark.parametrize("fits_in_cache", [True, False])
def test_precomputed_results_are_reused_only_for_an_equal_key(fits_in_cache, monkeypatch):
    if not fits_in_cache:
        monkeypatch.setattr(executors, "MAX_CACHE_BYTES", 0)
    execute = executors.CachingExecutor()

    calls = []

    def precompute(factor, block):
        jax.debug.callback(lambda: calls.append(None))
        return factor * block

    def count_precomputations(gain, key):
        calls.clear()
        job = create_cached_job(key, gain)._replace(precompute=Partial(precompute, key))
        np.testing.assert_array_equal(execute(job), gain * key * np.arange(7))
        jax.effects_barrier()
        return len(calls)

    block_count = count_precomputations(1.0, key=2.0)
    assert block_count > 0
    assert count_precomputations(5.0, key=2.0) == (0 if fits_in_cache else block_count)
    assert count_precomputations(5.0, key=3.0) == block_count


def create_cached_job(factor, gain=1.0):
    job = Job(Partial(multiply, gain), 7, CPU_BLOCK_VALUES // 2)
    return job._replace(precompute=Partial(multiply, factor), cache_key=np.array(factor))


def test_cached_results_are_correct_after_the_cpu_affinity_changes(monkeypatch):
    execute = executors.CachingExecutor()
    for thread_count in (2, 1):
        monkeypatch.setattr(executors, "_count_threads", lambda count=thread_count: count)
        job = create_cached_job(2.0, gain=float(thread_count))
        np.testing.assert_array_equal(execute(job), 2 * thread_count * np.arange(7))


def test_concurrent_jobs_with_different_keys_do_not_share_results():
    execute, barrier = executors.CachingExecutor(), threading.Barrier(2, timeout=30)

    class SynchronizedCaches(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            barrier.wait()  # both threads have stored an entry before either continues

    execute._caches = SynchronizedCaches()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(execute, map(create_cached_job, (2.0, 3.0))))
    np.testing.assert_array_equal(results, np.outer([2, 3], np.arange(7)))
