"""Decoding overlaps with computing. A consumer that takes no time stands in for a fast GPU."""

import threading

import numpy as np
import pytest
import torch
from helpers import CPU, TINY

import ensunc
from ensunc.encoders import embedding
from ensunc.inputs.images.collection import Images
from ensunc.models.pipeline import Pipeline

PATIENCE = 20  # The seconds after which a thread that should have run is given up on.


def numbered(count):
    return [[np.full(2, number, np.float32)] * 3 for number in range(count)]


def test_later_batches_are_decoded_during_a_batch_but_only_a_few():
    decoded, ahead = [threading.Event() for _ in range(12)], []

    def decode():
        for event, batch in zip(decoded, numbered(12), strict=True):
            event.set()
            yield batch

    def network(batch):
        number = int(batch[0, 0])
        assert decoded[min(number + 2, 11)].wait(PATIENCE)
        ahead.append(sum(event.is_set() for event in decoded) - number - 1)
        return batch + 1

    outputs = list(Pipeline(network, CPU).run(decode()))
    np.testing.assert_array_equal(outputs, np.array(numbered(12)) + 1)
    assert max(ahead) <= 3


def test_only_the_time_without_a_batch_counts_as_waiting(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("ensunc.models.pipeline.time.perf_counter", lambda: now[0])

    def taking(seconds, result):
        now[0] += seconds
        return result

    pipeline = Pipeline(lambda batch: taking(1, batch), CPU, in_background=False)
    assert len(list(pipeline.run(taking(10, batch) for batch in numbered(4)))) == 4
    assert pipeline.waited == 40


def test_errors_in_decoding_reach_the_caller():
    def decode():
        yield from numbered(2)
        raise ensunc.InputError("unreadable")

    with pytest.raises(ensunc.InputError, match="unreadable"):
        list(Pipeline(lambda batch: batch, CPU).run(decode()))


@pytest.mark.parametrize("fitting", [1, 0])
def test_a_batch_is_halved_until_it_fits(fitting):
    def network(batch):
        if len(batch) > fitting:
            raise torch.OutOfMemoryError
        return batch

    outputs = Pipeline(network, CPU).run([list(np.eye(5))])
    if fitting:
        np.testing.assert_array_equal(next(outputs), np.eye(5))
    else:
        with pytest.raises(ensunc.InputError, match="One image does not fit"):
            next(outputs)


def test_embedding_decodes_the_next_chunk_before_this_one_is_done(rng, monkeypatch):
    monkeypatch.setattr(embedding, "CHUNK_CASES", 10)
    frames, last_chunk_begun = Images.frames, threading.Event()

    def noted(images, rows, size):
        if 20 in rows:
            last_chunk_begun.set()
        return frames(images, rows, size)

    def fast(frozen, batch):
        assert last_chunk_begun.wait(PATIENCE)
        return batch[:, 0, 0, :1].expand(-1, sum(frozen.widths))

    monkeypatch.setattr(Images, "frames", noted)
    monkeypatch.setattr(embedding.FrozenBackbone, "__call__", fast)
    images = rng.random((25, 32, 32, 3), np.float32)
    features = ensunc.embed(
        images, **{key: TINY[key] for key in ("network", "weights")}, image_size=32
    )
    np.testing.assert_array_equal(features.values[:, 0], images[:, 0, 0, 0])
