"""Other ways to write them: helpers, tuples, masks, rolls, flat indices and stacks."""

import math

import numpy as np

from benchmarks.textbook.program import Program, collecting, dominant, letters

PROGRAMS: dict[str, Program] = {}
program = collecting(PROGRAMS)


@program(lambda rng, n: (*np.zeros((3, n, n)), 8, 20, 1e-6), 101, whole_arrays=True)
def cavity_flow(u, v, p, steps, sweeps, dt):
    h, b = 2 / (len(u) - 1), np.zeros_like(p)
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        ux, vy = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * h), (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
        b[1:-1, 1:-1] = (ux + vy) / dt - ux**2 - vy**2
        for _ in range(sweeps):
            pn = p.copy()
            p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1]) / 4
            p[1:-1, 1:-1] -= h * h / 4 * b[1:-1, 1:-1]
            p[:, -1], p[0, :] = p[:, -2], p[1, :]
            p[:, 0] = p[:, 1]
            p[-1, :] = 0
        for new, old, push in ((u, un, p[1:-1, 2:] - p[1:-1, :-2]), (v, vn, p[2:, 1:-1] - p[:-2, 1:-1])):
            middle = old[1:-1, 1:-1]
            drift = un[1:-1, 1:-1] * (middle - old[1:-1, :-2]) + vn[1:-1, 1:-1] * (middle - old[:-2, 1:-1])
            spread = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - 4 * middle
            new[1:-1, 1:-1] = middle + dt / h * (0.1 / h * spread - drift - push / 2)
        u[-1, :] = 1


@program(lambda rng, n: (rng.random(n), 0.01, 100), 4000, whole_arrays=True)
def lorenz_96(x, dt, steps):
    def slope(x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    history = np.empty((steps, len(x)))
    for step in range(steps):
        k1 = slope(x)
        k2 = slope(x + dt / 2 * k1)
        k3 = slope(x + dt / 2 * k2)
        k4 = slope(x + dt * k3)
        x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        history[step] = x
    return history


@program(lambda rng, n: (np.linspace(-1.5, 1.5, n), -0.8 + 0.156j, 40), 300, whole_arrays=True)
def julia(line, c, most):
    z = (line[:, None] + 1j * line[None, :]).ravel()
    counts = np.zeros(z.shape, np.int64)
    for n in range(most):
        inside = np.abs(z) < 2
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c
    return counts


@program(lambda rng, n: (rng.random((n, n)), 10, 0.3), 300, whole_arrays=True)
def alternating_directions(u, steps, r):
    n = len(u)
    p, q = np.zeros_like(u), np.zeros_like(u)
    for _ in range(steps):
        for j in range(1, n - 1):
            pivot = 1 + 2 * r - r * p[1:-1, j - 1]
            p[1:-1, j] = r / pivot
            q[1:-1, j] = (r * (u[:-2, j] + u[2:, j] + q[1:-1, j - 1]) + (1 - 2 * r) * u[1:-1, j]) / pivot
        for j in range(n - 2, 0, -1):
            u[1:-1, j] = p[1:-1, j] * u[1:-1, j + 1] + q[1:-1, j]
        u[:] = u.T.copy()


@program(lambda rng, n: (rng.random((n + 50, n)),), 150, whole_arrays=True)
def householder(a):
    for k in range(a.shape[1]):
        v = a[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * np.outer(v, v @ np.ascontiguousarray(a[k:, k:]))
    return np.triu(a)


@program(lambda rng, n: (np.log(rng.random((64, 64))), np.log(rng.random((64, 4))), letters(rng, n)), 1500)
def viterbi(transition, emission, observed):
    length, states = len(observed), len(transition)
    score, back = np.zeros((length, states)), np.zeros((length, states), np.int64)
    score[0] = emission[:, observed[0]]
    for t in range(1, length):
        for s in range(states):
            candidates = score[t - 1] + transition[:, s]
            back[t, s] = np.argmax(candidates)
            score[t, s] = candidates[back[t, s]] + emission[s, observed[t]]
    path = np.zeros(length, np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(length - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


@program(lambda rng, n: (rng.random((n, 3)), np.zeros((n, 3)), rng.random(n)), 1200)
def pair_forces(position, force, mass):
    n, energy = position.shape[0], 0.0
    for i in range(n):
        x, y, z = position[i]
        for j in range(i + 1, n):
            dx, dy, dz = x - position[j, 0], y - position[j, 1], z - position[j, 2]
            r = math.sqrt(dx**2 + dy**2 + dz**2 + 1e-3)
            energy -= mass[i] * mass[j] / r
            f = mass[i] * mass[j] / r**3
            force[i, 0] -= f * dx
            force[i, 1] -= f * dy
            force[i, 2] -= f * dz
            force[j, 0] += f * dx
            force[j, 1] += f * dy
            force[j, 2] += f * dz
    return energy


@program(lambda rng, n: (dominant(rng, n) % 1, 0), 1200)
def dijkstra(weights, source):
    n = weights.shape[0]
    distance, done = np.full(n, np.inf), np.zeros(n, dtype=np.bool_)
    distance[source] = 0.0
    for _ in range(n):
        u, least = -1, np.inf
        for v in range(n):
            if not done[v] and distance[v] < least:
                u, least = v, distance[v]
        if u == -1:
            break
        done[u] = True
        for v in range(n):
            if weights[u, v] > 0 and not done[v] and distance[u] + weights[u, v] < distance[v]:
                distance[v] = distance[u] + weights[u, v]
    return distance


@program(lambda rng, n: (rng.random(n * n) < 0.55, n), 500)
def flood_fill(is_open, n):
    label, stack, count = np.zeros(n * n, np.int32), np.empty(n * n, np.int64), 0
    for start in range(n * n):
        if label[start] or not is_open[start]:
            continue
        count += 1
        label[start], stack[0], top = count, start, 1
        while top:
            top -= 1
            row, column = divmod(stack[top], n)
            for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                y, x = row + dy, column + dx
                if 0 <= y < n and 0 <= x < n and is_open[y * n + x] and label[y * n + x] == 0:
                    label[y * n + x], stack[top] = count, y * n + x
                    top += 1
    return label, count


@program(lambda rng, n: (rng.normal(size=n), rng.normal(size=n), 100), 6000, 120)
def time_warping(a, b, window):
    n, m = len(a), len(b)
    before, now = np.full(m + 1, np.inf), np.full(m + 1, np.inf)
    before[0] = 0
    for i in range(1, n + 1):
        now[max(0, i - window - 1)] = np.inf
        for j in range(max(1, i - window), min(m, i + window) + 1):
            now[j] = abs(a[i - 1] - b[j - 1]) + min(before[j], now[j - 1], before[j - 1])
        before, now = now, before
    return before[m]
