"""Loops around whole-array code."""

import numpy as np

from benchmarks.textbook.program import Program, collecting, dominant, letters, sparse_graph

PROGRAMS: dict[str, Program] = {}
program = collecting(PROGRAMS, whole_arrays=True)


@program(lambda rng, n: (rng.random((n, n)), 0.2, 50), 400)
def heat(u, alpha, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


@program(lambda rng, n: (rng.random(n), 0.5, 501), 20_000)
def wave(start, courant, steps):
    before, now, after = start.copy(), start.copy(), np.zeros_like(start)
    for _ in range(steps):
        after[1:-1] = 2 * now[1:-1] - before[1:-1] + courant**2 * (now[2:] - 2 * now[1:-1] + now[:-2])
        before, now, after = now, after, before
    return now


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, n + 1)), rng.random((n + 1, n)), 40), 400)
def maxwell(ez, hx, hy, steps):
    for t in range(steps):
        hx[:, 1:-1] -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy[1:-1, :] += 0.5 * (ez[1:, :] - ez[:-1, :])
        ez += 0.5 * (hy[1:, :] - hy[:-1, :] - hx[:, 1:] + hx[:, :-1])
        ez[5, 5] += np.sin(0.3 * t)


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, n)) / 4, 40), 256)
def gray_scott(u, v, steps):
    for _ in range(steps):
        du = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        dv = v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] - 4 * v[1:-1, 1:-1]
        reaction = u[1:-1, 1:-1] * v[1:-1, 1:-1] ** 2
        u[1:-1, 1:-1] += 0.16 * du - reaction + 0.035 * (1 - u[1:-1, 1:-1])
        v[1:-1, 1:-1] += 0.08 * dv + reaction - 0.1 * v[1:-1, 1:-1]


@program(lambda rng, n: (1 + rng.random(n), 0.05, 0.1, 400), 20_000)
def burgers(u, nu, dt, steps):
    for _ in range(steps):
        old = u.copy()
        u[1:-1] = (
            old[1:-1] - dt * old[1:-1] * (old[1:-1] - old[:-2]) + nu * (old[2:] - 2 * old[1:-1] + old[:-2])
        )
        u[0], u[-1] = u[-2], u[1]
    return u


@program(lambda rng, n: (rng.random((n, n)) - 0.5, 2e-3), 200)
def poisson(source, tolerance):
    p, change, steps = np.zeros_like(source), 1.0, 0
    while change > tolerance and steps < 200:
        new = p.copy()
        new[1:-1, 1:-1] = 0.25 * (
            p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - source[1:-1, 1:-1]
        )
        change = np.abs(new - p).max()
        p, steps = new, steps + 1
    return p, steps


@program(lambda rng, n: (rng.random((n, n)), 1.5, 40), 401, 31)
def red_black(u, omega, sweeps):
    for _ in range(sweeps):
        for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
            around = (
                u[i - 1 : -2 : 2, j:-1:2]
                + u[i + 1 :: 2, j:-1:2]
                + u[i:-1:2, j - 1 : -2 : 2]
                + u[i:-1:2, j + 1 :: 2]
            )
            u[i:-1:2, j:-1:2] += omega * (0.25 * around - u[i:-1:2, j:-1:2])


@program(lambda rng, n: (dominant(rng, n) - 1.9 * n * np.eye(n), rng.random(n)), 600)
def conjugate_gradient(a, b):
    x, r = np.zeros_like(b), b.copy()
    p, old = r.copy(), r @ r
    for _ in range(len(b)):
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < 1e-12:
            break
        p, old = r + (new / old) * p, new
    return x


@program(lambda rng, n: (rng.random((n, n)),), 300)
def lu_with_pivots(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            row = a[k].copy()
            a[k] = a[p]
            a[p] = row
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


@program(lambda rng, n: (dominant(rng, n),), 400)
def cholesky(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            low[i, j] = (a[i, j] - np.dot(low[i, :j], low[j, :j])) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - np.dot(low[i, :i], low[i, :i]))
    return low


@program(lambda rng, n: (rng.random((n, 2 * n)),), 200)
def gram_schmidt(a):
    n = len(a)
    q, r = np.zeros_like(a), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.sqrt(np.dot(a[k], a[k]))
        q[k] = a[k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = np.dot(q[k], a[j])
            a[j] -= r[k, j] * q[k]
    return q, r


@program(lambda rng, n: (np.triu(dominant(rng, n)), rng.random(n)), 1500)
def back_substitution(upper, b):
    x = np.zeros_like(b)
    for i in range(len(b) - 1, -1, -1):
        x[i] = (b[i] - upper[i, i + 1 :] @ x[i + 1 :]) / upper[i, i]
    return x


@program(lambda rng, n: (rng.random((n, n)),), 250)
def floyd_warshall(d):
    for k in range(len(d)):
        d[:] = np.minimum(d, d[:, k : k + 1] + d[k : k + 1, :])


@program(lambda rng, n: (*sparse_graph(rng, n), 10), 20_000)
def pagerank(offsets, sources, steps):
    n = len(offsets) - 1
    rank, degree = np.full(n, 1 / n), np.bincount(sources, minlength=n) + 1
    for _ in range(steps):
        share = rank / degree
        for v in range(n):
            rank[v] = 0.15 / n + 0.85 * share[sources[offsets[v] : offsets[v + 1]]].sum()
    return rank


@program(lambda rng, n: (rng.integers(1, n, 200), rng.random(200), 20 * n), 1000)
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):  # noqa: B905
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best[capacity]


@program(lambda rng, n: (rng.random((48, 48)), rng.random((4, 48)), letters(rng, n)), 4000)
def forward_algorithm(transition, emission, observed):
    alpha, likelihood = np.ones(len(transition)), 0.0
    for symbol in observed:
        alpha = (alpha @ transition) * emission[symbol]
        scale = alpha.sum()
        alpha /= scale
        likelihood += np.log(scale)
    return likelihood


@program(lambda rng, n: (rng.random((n, 3)), np.zeros((n, 3)), rng.random(n), 0.01, 4), 400)
def gravity(position, velocity, mass, dt, steps):
    for _ in range(steps):
        for i in range(len(mass)):
            d = position - position[i]
            pull = mass / ((d * d).sum(axis=1) + 0.01) ** 1.5
            velocity[i] += dt * (d * pull.reshape(-1, 1)).sum(axis=0)
        position += dt * velocity


@program(lambda rng, n: (rng.normal(size=(n, 32)), rng.integers(0, 2, n) * 1.0, 0.1, 50), 4000)
def logistic_regression(x, y, rate, steps):
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        w -= rate * (x.T @ (1 / (1 + np.exp(-(x @ w))) - y)) / len(y)
    return w


@program(lambda rng, n: (rng.integers(0, 2, (n, n)).astype(np.uint8), 30), 512)
def life(cells, steps):
    for _ in range(steps):
        rows = cells[:-2] + cells[1:-1] + cells[2:]
        around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - cells[1:-1, 1:-1]
        cells[1:-1, 1:-1] = (around == 3) | ((around == 2) & (cells[1:-1, 1:-1] == 1))


@program(lambda rng, n: (n,), 3_000_000, 1000)
def sieve(n):
    is_prime = np.ones(n + 1, np.bool_)
    is_prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return is_prime.sum()
