"""Training steps for small heads in numba: the forward pass, loss, gradients and AdamW.

A step of a small `BatchedMLP` is a few small matrix products, and torch takes about ten times as
long to dispatch them as to compute them. The gradients here are derived by hand, and tested
against torch's. A member's parameters are one flat vector: the shortcut if there is one, each
layer's weights, and then each layer's biases.

Everything is in one file because numba's cache notices changes only to a function's own file.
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

    `weights` and `biases` hold each layer's offset in the parameter vector.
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
    """An `EpochPlan` as arrays. `edges` are the boundaries of batches in each member's `order`."""

    order: ndarray
    edges: ndarray
    rates: ndarray
    ema_weights: ndarray
    decay: float
    steps_taken: int


class Scratch(NamedTuple):
    """One thread's buffers for a batch. `values` and their `grads` are (layer, case * width)."""

    values: ndarray
    grads: ndarray
    linear: ndarray
    gradient: ndarray
    work: ndarray
    peaks: ndarray


def allocate_scratch(head: Head, grades: int, parameters: int, cases: int) -> Scratch:
    values, grads = np.zeros((2, len(head.widths), cases * head.widths.max()), float32)
    linear = np.zeros(cases * head.widths[-1], float32)
    gradient = np.zeros(parameters, float32)
    work = np.zeros((9, max(grades, head.components)), float32)
    n_peaks = grades if grades <= head.components else head.components // 2 + 1
    return Scratch(values, grads, linear, gradient, work, np.arange(n_peaks))


class Cases(NamedTuple):
    """`x` (member or 1, case, feature), `targets` (case, ...) and `weights` (member, case)."""

    x: ndarray
    targets: ndarray
    weights: ndarray


@inner
def _softmax(logits: ndarray, p: ndarray) -> float:
    """Write the softmax into `p`, and return the log-sum-exp of the logits."""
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
def _cross_entropy(out: ndarray, target: ndarray, grad: ndarray) -> float:
    log_total = _softmax(out, grad)
    loss, mass = 0.0, float32(0)
    for i in range(len(out)):
        loss -= target[i] * (out[i] - log_total)
        mass += target[i]
    for i in range(len(out)):
        grad[i] = mass * grad[i] - target[i]
    return loss


@inner
def _top_grades(logits: ndarray, grades: ndarray) -> None:
    """Fill `grades` with the indices of the highest logits, highest first."""
    for rank in range(len(grades)):
        best = -1
        for grade in range(len(logits)):
            chosen = False
            for earlier in range(rank):
                chosen |= grades[earlier] == grade
            if not chosen and (best < 0 or logits[grade] > logits[best]):
                best = grade
        grades[rank] = best


@inner
def _mixture_loss(
    head: Head, out: ndarray, votes: ndarray, grad: ndarray, work: ndarray, peaks: ndarray
) -> float:
    """`Panel.loss` for one case, with its gradient written into `grad`.

    A component's logits are log q, after exp(r) is added to q at the component's peak grade.
    """
    grades, count, n_peaks = len(votes), head.components, len(peaks)
    r_shifts, weight_shifts, logit_shifts = grades + 1, grades + 1 + count, grades + 1 + 2 * count
    q, logits, p, grad_log_q = (
        work[0, :grades],
        work[1, :grades],
        work[2, :grades],
        work[3, :grades],
    )
    log_prior, log_joint, sigmoid_r = work[4, :count], work[5, :count], work[6, :count]
    prior, posterior = work[7, :count], work[8, :count]
    log_total = _softmax(out[:grades], q)
    panel_size = float32(0)
    if grades > count:
        _top_grades(out[:grades], peaks)
    for g in range(grades):
        panel_size += votes[g]
        grad_log_q[g] = 0
    for m in range(count):
        peak, first = peaks[m % n_peaks], logit_shifts + m * grades
        copies = (count - 1 - m % n_peaks) // n_peaks + 1
        r = (
            out[grades]
            + out[r_shifts + m]
            + float32(head.spacing * ((copies - 1) / 2 - m // n_peaks))
        )
        log_q = out[peak] - log_total
        smaller = np.exp(-abs(r - log_q))
        sigmoid_r[m] = (1 if r > log_q else smaller) / (1 + smaller)
        for g in range(grades):
            logits[g] = out[g] - log_total + out[first + g]
        logits[peak] = max(r, log_q) + np.log(float32(1) + smaller) + out[first + peak]
        log_sum = _softmax(logits, p)
        log_prior[m] = log_joint[m] = log_q - np.log(float32(copies)) + out[weight_shifts + m]
        for g in range(grades):
            log_joint[m] += votes[g] * (logits[g] - log_sum)
            grad[first + g] = panel_size * p[g] - votes[g]
    loss = _softmax(log_prior, prior) - _softmax(log_joint, posterior)
    grad[grades] = 0
    for m in range(count):
        peak, first = peaks[m % n_peaks], logit_shifts + m * grades
        for g in range(grades):
            grad[first + g] *= posterior[m]
            grad_log_q[g] += grad[first + g]
        grad[r_shifts + m] = grad[first + peak] * sigmoid_r[m]
        grad[grades] += grad[r_shifts + m]
        grad[weight_shifts + m] = prior[m] - posterior[m]
        grad_log_q[peak] += grad[weight_shifts + m] - grad[r_shifts + m]
    mass = float32(0)
    for g in range(grades):
        mass += grad_log_q[g]
    for g in range(grades):
        grad[g] = grad_log_q[g] - mass * q[g]
    return loss


@inner
def _bias_relu(values: ndarray, bias: ndarray, size: int, width: int) -> None:
    for i in range(size):
        case_values = values[i * width :]
        for j in range(width):
            value = case_values[j] + bias[j]
            case_values[j] = float32(0) if value < 0 else value


@inner
def _output_loss(
    head: Head,
    parameters: ndarray,
    targets: ndarray,
    weights: ndarray,
    rows: ndarray,
    scratch: Scratch,
) -> float:
    """Finish the last layer, return the weighted mean loss, and write that layer's gradients."""
    total = 0.0
    last = len(head.widths) - 1
    width = head.widths[last]
    damping = float32(head.damping if head.shortcut else 1)
    bias = parameters[len(parameters) - width :]
    grad_bias = scratch.gradient[len(parameters) - width :]
    for i in range(len(rows)):
        first, end = i * width, (i + 1) * width
        out, grad = scratch.values[last][first:end], scratch.grads[last][first:end]
        linear = scratch.linear[first:end]
        for j in range(width):
            summed = damping * out[j] + (linear[j] if head.shortcut else float32(0))
            out[j] = bias[j] / head.gain[j] + summed * head.gain[j]
        target = targets[rows[i]]
        case_weight = weights[rows[i]] / float32(len(rows))
        if head.components:
            total += case_weight * _mixture_loss(
                head, out, target, grad, scratch.work, scratch.peaks
            )
        else:
            total += case_weight * _cross_entropy(out, target, grad)
        for j in range(width):
            grad_bias[j] += case_weight * grad[j] / head.gain[j]
            linear[j] = case_weight * grad[j] * head.gain[j]
            grad[j] = damping * linear[j]
    return total


@inner
def _bias_relu_backward(
    values: ndarray, grads: ndarray, grad_bias: ndarray, size: int, width: int
) -> None:
    for i in range(size):
        value, grad = values[i * width :], grads[i * width :]
        for j in range(width):
            grad[j] = grad[j] if value[j] > 0 else float32(0)
            grad_bias[j] += grad[j]


@inner
def _adamw_step(
    head: Head, state: ndarray, gradient: ndarray, schedule: Schedule, step: int
) -> None:
    parameters, mean, square, average = state[0], state[1], state[2], state[3]
    rate = schedule.rates[step]
    ema_weight = float32(schedule.ema_weights[step])
    count = schedule.steps_taken + step + 1.0
    step_size = float32(rate / (1 - _BETA1**count))
    shrink = float32(1 - rate * schedule.decay)
    bias_correction = float32((1 - _BETA2**count) ** -0.5)
    for i in range(head.biases[0]):
        parameters[i] *= shrink
    for i in range(len(parameters)):
        first = mean[i] + float32(1 - _BETA1) * (gradient[i] - mean[i])
        second = float32(_BETA2) * square[i] + float32(1 - _BETA2) * gradient[i] * gradient[i]
        mean[i] = float32(0) if abs(first) < float32(_NEGLIGIBLE) else first
        square[i] = float32(0) if second < float32(_NEGLIGIBLE) else second
        parameters[i] -= step_size * first / (np.sqrt(second) * bias_correction + float32(_EPSILON))
    if ema_weight:
        for i in range(len(parameters)):
            average[i] += ema_weight * (parameters[i] - average[i])


@inner
def _gather(x: ndarray, rows: ndarray, batch: ndarray) -> None:
    for i in range(len(rows)):
        source, destination = x[rows[i]], batch[i * x.shape[1] :]
        for j in range(len(source)):
            destination[j] = source[j]


@jit
def _matrix(flat: ndarray, rows: int, columns: int) -> ndarray:
    return flat[: rows * columns].reshape(rows, columns)


@jit
def run(
    head: Head,
    state: ndarray,
    cases: Cases,
    scratch: Scratch,
    schedule: Schedule,
    members: ndarray,
    losses: ndarray,
) -> None:
    """Run an epoch for these members, and fill in their `losses` (member, batch).

    A member's `state` holds its parameters, Adam's two moments and the moving average of its
    parameters. The batches that have no learning rate are validation batches, which use the moving
    average. All of this is one call because every return has to wait for the GIL.
    """
    widths, layers, batches = head.widths, len(head.widths) - 1, losses.shape[1]
    gradient, values, grads = scratch.gradient, scratch.values, scratch.grads
    for iteration in range(len(members) * batches):
        member, step = members[iteration // batches], iteration % batches
        is_training = step < len(schedule.rates)
        parameters = state[member, 0 if is_training else 3]
        rows = schedule.order[member][schedule.edges[step] : schedule.edges[step + 1]]
        size = len(rows)
        _gather(cases.x[member % len(cases.x)], rows, values[0])
        x, linear = _matrix(values[0], size, widths[0]), _matrix(scratch.linear, size, widths[-1])
        if head.shortcut:
            np.dot(x, _matrix(parameters, widths[0], widths[-1]), linear)
        for k in range(layers):
            weights = _matrix(parameters[head.weights[k] :], widths[k], widths[k + 1])
            np.dot(
                _matrix(values[k], size, widths[k]),
                weights,
                _matrix(values[k + 1], size, widths[k + 1]),
            )
            if k + 1 < layers:
                _bias_relu(values[k + 1], parameters[head.biases[k] :], size, widths[k + 1])
        for i in range(head.biases[0], len(parameters)):
            gradient[i] = 0
        losses[member, step] = _output_loss(
            head, parameters, cases.targets, cases.weights[member], rows, scratch
        )
        if not is_training:
            continue
        if head.shortcut:
            np.dot(x.T, linear, _matrix(gradient, widths[0], widths[-1]))
        for k in range(layers - 1, -1, -1):
            grad_output, start = _matrix(grads[k + 1], size, widths[k + 1]), head.weights[k]
            grad_weights = _matrix(gradient[start:], widths[k], widths[k + 1])
            np.dot(_matrix(values[k], size, widths[k]).T, grad_output, grad_weights)
            if k:
                weights = _matrix(parameters[start:], widths[k], widths[k + 1])
                np.dot(grad_output, weights.T, _matrix(grads[k], size, widths[k]))
                grad_bias = gradient[head.biases[k - 1] :]
                _bias_relu_backward(values[k], grads[k], grad_bias, size, widths[k])
        _adamw_step(head, state[member], gradient, schedule, step)


def compile_ahead() -> None:
    """Fill numba's cache, by running no members."""
    integers = np.ones(2, int)
    floats = np.ones((1, 4, 4), float32)
    empty = np.empty(0)
    head = Head(integers, False, integers, integers, floats[0, 0], 0.0, 0, 0.0)
    schedule = Schedule(np.ones((2, 2), int), integers, empty, empty, 0.0, 0)
    cases = Cases(floats, floats[0], floats[0])
    run(head, floats, cases, allocate_scratch(head, 2, 4, 1), schedule, integers[:0], floats[0])
