"""One head's steps in compiled code: `BatchedMLP`, its loss and AdamW, with gradients by hand.

A step of a small head is a few small matrix products, and torch takes some ten times as long to
dispatch them as to compute them. A head's numbers lie in one row: any shortcut, each layer's
weights, and then each layer's biases. All is in one file, since numba's cache watches only that.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray

from ensunc.measures.compiled import inner, jit

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
# A moment that decays further would turn subnormal, which slows some processors a hundredfold.
_NEGLIGIBLE = 1e-30


class Head(NamedTuple):
    """A `BatchedMLP`'s shape and loss. Without `components`, the loss is the cross-entropy.

    `weights` and `biases` say where in the row each layer's begin.
    """

    widths: ndarray
    shortcut: bool
    weights: ndarray
    biases: ndarray
    gain: ndarray
    damping: float
    components: int
    spacing: float


class Schedule(NamedTuple):
    """Batches as `edges` in each member's `order`, and what follows each. See `EpochPlan`."""

    order: ndarray
    edges: ndarray
    rates: ndarray
    blends: ndarray
    decay: float
    taken: int


class Scratch(NamedTuple):
    """One thread's room for a batch. `values` and their `slopes` are (layer, case * width)."""

    values: ndarray
    slopes: ndarray
    linear: ndarray
    gradient: ndarray
    work: ndarray
    grades: ndarray


def scratch(head: Head, grades: int, numbers: int, cases: int) -> Scratch:
    values, slopes = np.zeros((2, len(head.widths), cases * head.widths.max()), float32)
    kinds = grades if grades <= head.components else head.components // 2 + 1
    work = np.zeros((9, max(grades, head.components)), float32)
    linear, gradient = np.zeros(cases * head.widths[-1], float32), np.zeros(numbers, float32)
    return Scratch(values, slopes, linear, gradient, work, np.arange(kinds))


class Cases(NamedTuple):
    """`x` (member or 1, case, feature), `targets` (case, ...) and `weights` (member, case)."""

    x: ndarray
    targets: ndarray
    weights: ndarray


@inner
def _softmax(logits: ndarray, p: ndarray) -> float:
    """Fill `p`, and return the logarithm of what it was divided by."""
    top, total = logits[0], float32(0)
    for i in range(1, len(p)):
        top = max(top, logits[i])
    for i in range(len(p)):
        p[i] = np.exp(logits[i] - top)
        total += p[i]
    for i in range(len(p)):
        p[i] /= total
    return top + np.log(total)


@inner
def _cross_entropy(out: ndarray, target: ndarray, slope: ndarray) -> float:
    log_total, loss, mass = _softmax(out, slope), 0.0, float32(0)
    for i in range(len(out)):
        loss -= target[i] * (out[i] - log_total)
        mass += target[i]
    for i in range(len(out)):
        slope[i] = mass * slope[i] - target[i]
    return loss


@inner
def _likeliest(logits: ndarray, grades: ndarray) -> None:
    """Fill `grades` with those of the highest logits, in order."""
    for place in range(len(grades)):
        best = -1
        for grade in range(len(logits)):
            taken = False
            for earlier in range(place):
                taken |= grades[earlier] == grade
            if not taken and (best < 0 or logits[grade] > logits[best]):
                best = grade
        grades[place] = best


@inner
def _mixture(
    head: Head, out: ndarray, votes: ndarray, slope: ndarray, work: ndarray, its: ndarray
) -> float:
    """`Panel.loss`. A component's logits are log q, with exp(r) added to q at `its` grade."""
    grades, count, kinds = len(votes), head.components, len(its)
    r_shifts, weight_shifts, logit_shifts = grades + 1, grades + 1 + count, grades + 1 + 2 * count
    q, logits, p, of_log_q = work[0, :grades], work[1, :grades], work[2, :grades], work[3, :grades]
    log_prior, log_joint, of_r = work[4, :count], work[5, :count], work[6, :count]
    prior, posterior = work[7, :count], work[8, :count]
    log_total, raters = _softmax(out[:grades], q), float32(0)
    if grades > count:
        _likeliest(out[:grades], its)
    for g in range(grades):
        raters += votes[g]
        of_log_q[g] = 0
    for m in range(count):
        own, first = its[m % kinds], logit_shifts + m * grades
        copies = (count - 1 - m % kinds) // kinds + 1
        r = (
            out[grades]
            + out[r_shifts + m]
            + float32(head.spacing * ((copies - 1) / 2 - m // kinds))
        )
        log_q = out[own] - log_total
        smaller = np.exp(-abs(r - log_q))
        of_r[m] = (1 if r > log_q else smaller) / (1 + smaller)
        for g in range(grades):
            logits[g] = out[g] - log_total + out[first + g]
        logits[own] = max(r, log_q) + np.log(float32(1) + smaller) + out[first + own]
        log_sum = _softmax(logits, p)
        log_prior[m] = log_joint[m] = log_q - np.log(float32(copies)) + out[weight_shifts + m]
        for g in range(grades):
            log_joint[m] += votes[g] * (logits[g] - log_sum)
            slope[first + g] = raters * p[g] - votes[g]
    loss = _softmax(log_prior, prior) - _softmax(log_joint, posterior)
    slope[grades] = 0
    for m in range(count):
        own, first = its[m % kinds], logit_shifts + m * grades
        for g in range(grades):
            slope[first + g] *= posterior[m]
            of_log_q[g] += slope[first + g]
        slope[r_shifts + m] = slope[first + own] * of_r[m]
        slope[grades] += slope[r_shifts + m]
        slope[weight_shifts + m] = prior[m] - posterior[m]
        of_log_q[own] += slope[weight_shifts + m] - slope[r_shifts + m]
    mass = float32(0)
    for g in range(grades):
        mass += of_log_q[g]
    for g in range(grades):
        slope[g] = of_log_q[g] - mass * q[g]
    return loss


@inner
def _activate(values: ndarray, bias: ndarray, size: int, width: int) -> None:
    for i in range(size):
        of_case = values[i * width :]
        for j in range(width):
            value = of_case[j] + bias[j]
            of_case[j] = float32(0) if value < 0 else value


@inner
def _loss(
    head: Head, row: ndarray, targets: ndarray, weights: ndarray, rows: ndarray, room: Scratch
) -> float:
    """From the last products to the weighted mean loss, and back to their slopes."""
    last, total = len(head.widths) - 1, 0.0
    width, damping = head.widths[last], float32(head.damping if head.shortcut else 1)
    bias, of_bias = row[len(row) - width :], room.gradient[len(row) - width :]
    for i in range(len(rows)):
        first, end = i * width, (i + 1) * width
        out, slope = room.values[last][first:end], room.slopes[last][first:end]
        linear = room.linear[first:end]
        for j in range(width):
            summed = damping * out[j] + (linear[j] if head.shortcut else float32(0))
            out[j] = bias[j] / head.gain[j] + summed * head.gain[j]
        target, share = targets[rows[i]], weights[rows[i]] / float32(len(rows))
        if head.components:
            total += share * _mixture(head, out, target, slope, room.work, room.grades)
        else:
            total += share * _cross_entropy(out, target, slope)
        for j in range(width):
            of_bias[j] += share * slope[j] / head.gain[j]
            linear[j] = share * slope[j] * head.gain[j]
            slope[j] = damping * linear[j]
    return total


@inner
def _through_activation(
    values: ndarray, slopes: ndarray, of_bias: ndarray, size: int, width: int
) -> None:
    for i in range(size):
        value, slope = values[i * width :], slopes[i * width :]
        for j in range(width):
            slope[j] = slope[j] if value[j] > 0 else float32(0)
            of_bias[j] += slope[j]


@inner
def _adam(head: Head, state: ndarray, gradient: ndarray, steps: Schedule, step: int) -> None:
    row, mean, square, average = state[0], state[1], state[2], state[3]
    rate, blend, count = steps.rates[step], float32(steps.blends[step]), steps.taken + step + 1.0
    size, shrink = float32(rate / (1 - _BETA1**count)), float32(1 - rate * steps.decay)
    unbias = float32((1 - _BETA2**count) ** -0.5)
    for i in range(head.biases[0]):
        row[i] *= shrink
    for i in range(len(row)):
        first = mean[i] + float32(1 - _BETA1) * (gradient[i] - mean[i])
        second = float32(_BETA2) * square[i] + float32(1 - _BETA2) * gradient[i] * gradient[i]
        mean[i] = float32(0) if abs(first) < float32(_NEGLIGIBLE) else first
        square[i] = float32(0) if second < float32(_NEGLIGIBLE) else second
        row[i] -= size * first / (np.sqrt(second) * unbias + float32(_EPSILON))
    for i in range(len(row) if blend else 0):
        average[i] += blend * (row[i] - average[i])


@inner
def _gather(x: ndarray, rows: ndarray, batch: ndarray) -> None:
    for i in range(len(rows)):
        source, place = x[rows[i]], batch[i * x.shape[1] :]
        for j in range(len(source)):
            place[j] = source[j]


@jit
def _matrix(flat: ndarray, rows: int, columns: int) -> ndarray:
    return flat[: rows * columns].reshape(rows, columns)


@jit
def run(
    head: Head,
    state: ndarray,
    cases: Cases,
    room: Scratch,
    steps: Schedule,
    members: ndarray,
    losses: ndarray,
) -> None:
    """Fill in these members' `losses` (member, batch), in one call: each waits for Python's lock.

    A member's `state` holds its row, Adam's two moments and its average. The batches past the last
    of the `rates` validate: nothing moves, and the losses are those of the average.
    """
    widths, layers, batches = head.widths, len(head.widths) - 1, losses.shape[1]
    gradient, values, slopes = room.gradient, room.values, room.slopes
    for turn in range(len(members) * batches):
        member, step = members[turn // batches], turn % batches
        learning = step < len(steps.rates)
        row = state[member, 0 if learning else 3]
        rows = steps.order[member][steps.edges[step] : steps.edges[step + 1]]
        size = len(rows)
        _gather(cases.x[member % len(cases.x)], rows, values[0])
        x, linear = _matrix(values[0], size, widths[0]), _matrix(room.linear, size, widths[-1])
        if head.shortcut:
            np.dot(x, _matrix(row, widths[0], widths[-1]), linear)
        for k in range(layers):
            weights = _matrix(row[head.weights[k] :], widths[k], widths[k + 1])
            np.dot(
                _matrix(values[k], size, widths[k]),
                weights,
                _matrix(values[k + 1], size, widths[k + 1]),
            )
            if k + 1 < layers:
                _activate(values[k + 1], row[head.biases[k] :], size, widths[k + 1])
        for i in range(head.biases[0], len(row)):
            gradient[i] = 0
        losses[member, step] = _loss(head, row, cases.targets, cases.weights[member], rows, room)
        if not learning:
            continue
        if head.shortcut:
            np.dot(x.T, linear, _matrix(gradient, widths[0], widths[-1]))
        for k in range(layers - 1, -1, -1):
            above, start = _matrix(slopes[k + 1], size, widths[k + 1]), head.weights[k]
            of_weights = _matrix(gradient[start:], widths[k], widths[k + 1])
            np.dot(_matrix(values[k], size, widths[k]).T, above, of_weights)
            if k:
                weights = _matrix(row[start:], widths[k], widths[k + 1])
                np.dot(above, weights.T, _matrix(slopes[k], size, widths[k]))
                of_bias = gradient[head.biases[k - 1] :]
                _through_activation(values[k], slopes[k], of_bias, size, widths[k])
        _adam(head, state[member], gradient, steps, step)


def compile_ahead() -> None:
    """Fill numba's cache, by running no members."""
    whole, floats, nothing = np.ones(2, int), np.ones((1, 4, 4), float32), np.empty(0)
    head = Head(whole, False, whole, whole, floats[0, 0], 0.0, 0, 0.0)
    steps = Schedule(np.ones((2, 2), int), whole, nothing, nothing, 0.0, 0)
    cases = Cases(floats, floats[0], floats[0])
    run(head, floats, cases, scratch(head, 2, 4, 1), steps, whole[:0], floats[0])
