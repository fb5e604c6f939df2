"""Loops over single elements, as Numba's users write them."""

import math

import numpy as np

from benchmarks.textbook.program import Program, collecting, dominant, letters, sparse_graph

PROGRAMS: dict[str, Program] = {}
program = collecting(PROGRAMS)


@program(lambda rng, n: (n, n, 100), 400)
def mandelbrot(height, width, most):
    counts = np.zeros((height, width), np.int32)
    for row in range(height):
        for column in range(width):
            c, z = complex(-2 + 3 * column / width, -1.5 + 3 * row / height), 0j
            for _ in range(most):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    break
                counts[row, column] += 1
    return counts


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, n))), 250)
def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program(lambda rng, n: (rng.random((n, n)), np.zeros((n, n)), 1e-3, 51), 400)
def jacobi(u, new, tolerance, most):
    n, m = u.shape
    for step in range(most):
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                change = max(change, abs(new[i, j] - u[i, j]))
        if change < tolerance:
            return step
        u, new = new, u
    return most


@program(lambda rng, n: (rng.random((n, n)), 10), 300)
def gauss_seidel(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@program(lambda rng, n: (rng.random(n), 4 + rng.random(n), rng.random(n), rng.random(n)), 400_000)
def thomas(lower, diagonal, upper, d):
    n = len(d)
    for i in range(1, n):
        w = lower[i] / diagonal[i - 1]
        diagonal[i] -= w * upper[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (d[i] - upper[i] * x[i + 1]) / diagonal[i]
    return x


@program(lambda rng, n: (dominant(rng, n),), 300)
def doolittle(a):
    n = a.shape[0]
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]


@program(lambda rng, n: (letters(rng, n), letters(rng, n + 3)), 1500)
def edit_distance(s, t):
    before, now = np.arange(len(t) + 1), np.zeros(len(t) + 1, np.int64)
    for i, a in enumerate(s):
        now[0] = i + 1
        for j, b in enumerate(t):
            now[j + 1] = min(before[j + 1] + 1, now[j] + 1, before[j] + (0 if a == b else 1))
        before, now = now, before
    return before[-1]


@program(lambda rng, n: (letters(rng, n), letters(rng, n + 3)), 1200)
def smith_waterman(s, t):
    score = np.zeros((len(s) + 1, len(t) + 1), np.int32)
    best, row, column = 0, 0, 0
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            match = 2 if s[i - 1] == t[j - 1] else -1
            score[i, j] = max(0, score[i - 1, j - 1] + match, score[i - 1, j] - 2, score[i, j - 1] - 2)
            if score[i, j] > best:
                best, row, column = score[i, j], i, j
    length = 0
    while row > 0 and column > 0 and s[row - 1] == t[column - 1]:
        row, column, length = row - 1, column - 1, length + 1
    return int(best), length


def _weighted(rng, n):
    offsets, neighbours = sparse_graph(rng, n)
    return offsets, neighbours, rng.random(len(neighbours))


@program(lambda rng, n: (*_weighted(rng, n), rng.random(n)), 100_000)
def sparse_product(offsets, columns, values, x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        for k in range(offsets[i], offsets[i + 1]):
            y[i] += values[k] * x[columns[k]]
    return y


@program(lambda rng, n: (*sparse_graph(rng, n), 0), 100_000)
def breadth_first(offsets, neighbours, source):
    depth, queue = np.full(len(offsets) - 1, -1), np.empty(len(offsets) - 1, np.int64)
    depth[source], queue[0] = 0, source
    head, tail = 0, 1
    while head < tail:
        v = queue[head]
        head += 1
        for w in neighbours[offsets[v] : offsets[v + 1]]:
            if depth[w] >= 0:
                continue
            depth[w], queue[tail] = depth[v] + 1, w
            tail += 1
    return depth


@program(_weighted, 20_000)
def bellman_ford(offsets, neighbours, weights):
    distance = np.full(len(offsets) - 1, np.inf)
    distance[0], changed = 0, True
    while changed:
        changed = False
        for v in range(len(distance)):
            for e in range(offsets[v], offsets[v + 1]):
                if distance[v] + weights[e] < distance[neighbours[e]]:
                    distance[neighbours[e]] = distance[v] + weights[e]
                    changed = True
    return distance


@program(lambda rng, n: (rng.integers(0, n, (n, 2)), n), 100_000)
def components(edges, n):
    parent, count = np.arange(n), n

    def find(v):
        while parent[v] != v:
            parent[v] = parent[parent[v]]
            v = parent[v]
        return v

    for e in range(len(edges)):
        a, b = find(edges[e, 0]), find(edges[e, 1])
        if a != b:
            parent[max(a, b)] = min(a, b)
            count -= 1
    return count


@program(lambda rng, n: (rng.random((n, 8)), rng.random((12, 8)), 5), 20_000, 100)
def k_means(points, centres, steps):
    n, dimensions = points.shape
    labels = np.zeros(n, np.int64)
    for _ in range(steps):
        for i in range(n):
            nearest = np.inf
            for c in range(len(centres)):
                distance = 0.0
                for d in range(dimensions):
                    distance += (points[i, d] - centres[c, d]) ** 2
                if distance < nearest:
                    nearest, labels[i] = distance, c
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for i in range(n):
            counts[labels[i]] += 1
            for d in range(dimensions):
                sums[labels[i], d] += points[i, d]
        for c in range(len(centres)):
            if counts[c] > 0:
                centres[c] = sums[c] / counts[c]
    return labels


@program(lambda rng, n: (rng.random(n), rng.random(n), rng.random(n), np.zeros((64, 64))), 500_000)
def cloud_in_cell(x, y, charge, grid):
    n = grid.shape[0]
    for p in range(len(x)):
        i, j = int(x[p] * n), int(y[p] * n)
        dx, dy = x[p] * n - i, y[p] * n - j
        grid[i, j] += charge[p] * (1 - dx) * (1 - dy)
        grid[(i + 1) % n, j] += charge[p] * dx * (1 - dy)
        grid[i, (j + 1) % n] += charge[p] * (1 - dx) * dy
        grid[(i + 1) % n, (j + 1) % n] += charge[p] * dx * dy


@program(lambda rng, n: (rng.random((n, 3)) * 10, 10.0), 1000)
def lennard_jones(position, box):
    n = len(position)
    force = np.zeros((n, 3))
    for i in range(n):
        for j in range(n):
            if i != j:
                d = position[i] - position[j]
                d -= box * np.rint(d / box)
                r2 = 1 / (d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 0.5)
                for k in range(3):
                    force[i, k] += 24 * r2**4 * (2 * r2**3 - 1) * d[k]
    return force


@program(lambda rng, n: (rng.random((n, n)).astype(np.float32), rng.random((5, 5)).astype(np.float32)), 500)
def convolution(image, weights):
    out = np.zeros_like(image)
    for y in range(2, image.shape[0] - 2):
        for x in range(2, image.shape[1] - 2):
            for i in range(5):
                for j in range(5):
                    out[y, x] += weights[i, j] * image[y + i - 2, x + j - 2]
    return out


@program(lambda rng, n: (5 + 25 * rng.random(n), 1 + 99 * rng.random(n), 0.25 + rng.random(n), 0.02), 100_000)
def option_prices(spot, strike, years, rate):
    price = np.empty_like(spot)
    for i in range(len(spot)):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + rate * years[i]) / spread + spread / 2
        first, second = (1 + math.erf(d / math.sqrt(2))) / 2, (1 + math.erf((d - spread) / math.sqrt(2))) / 2
        price[i] = spot[i] * first - strike[i] * math.exp(-rate * years[i]) * second
    return price


@program(lambda rng, n: (rng.random(n),), 4000)
def insertion_sort(a):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


@program(lambda rng, n: (n,), 30_000)
def collatz(limit):
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        longest = max(longest, steps)
    return longest


@program(lambda rng, n: (rng.integers(0, 2, (n, n)) * 2 - 1, rng.random((4, n, n)), 0.4), 256)
def ising(spins, draws, beta):
    n = len(spins)
    for sweep in draws:
        for i in range(n):
            for j in range(n):
                around = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or sweep[i, j] < math.exp(-beta * cost):
                    spins[i, j] = -spins[i, j]
