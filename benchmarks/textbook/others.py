"""Programs from other fields, written after the compiler had been tuned on the rest."""

import heapq
import math

import numpy as np

from benchmarks.textbook.program import Program, collecting, dominant, letters, sparse_graph

PROGRAMS: dict[str, Program] = {}
program = collecting(PROGRAMS)


@program(lambda rng, n: (rng.random((n, n, n)), np.zeros((n, n, n)), 10), 64, 12)
def diffusion_3d(a, b, steps):
    nx, ny, nz = a.shape
    for _ in range(steps):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    across = a[i + 1, j, k] + a[i - 1, j, k] + a[i, j + 1, k] + a[i, j - 1, k]
                    b[i, j, k] = 0.4 * a[i, j, k] + 0.1 * (across + a[i, j, k + 1] + a[i, j, k - 1])
        a[1:-1, 1:-1, 1:-1] = b[1:-1, 1:-1, 1:-1]


@program(lambda rng, n: (1 + rng.random(n), np.zeros(n), 200), 5000, whole_arrays=True)
def shallow_water(h, hu, steps):
    t = 0.0
    for _ in range(steps):
        u = hu / h
        speed = np.abs(u) + np.sqrt(9.81 * h)
        dt = 0.4 / speed.max()
        fastest, push = np.maximum(speed[1:], speed[:-1]), hu * u + 0.5 * 9.81 * h**2
        mass = 0.5 * (hu[1:] + hu[:-1]) - 0.5 * fastest * (h[1:] - h[:-1])
        momentum = 0.5 * (push[1:] + push[:-1]) - 0.5 * fastest * (hu[1:] - hu[:-1])
        h[1:-1] -= dt * (mass[1:] - mass[:-1])
        hu[1:-1] -= dt * (momentum[1:] - momentum[:-1])
        t += dt
    return t


@program(lambda rng, n: (rng.integers(0, 4, n),), 200)
def rna_folding(bases):
    n = len(bases)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            best = max(table[i, j - 1], table[i + 1, j])
            if j - i > 1 and bases[i] + bases[j] == 3:
                best = max(best, table[i + 1, j - 1] + 1)
            for k in range(i + 1, j):
                best = max(best, table[i, k] + table[k + 1, j])
            table[i, j] = best
    return table


@program(lambda rng, n: (rng.random((n + 50, n)),), 200)
def covariance(data):
    n, m = data.shape
    mean, result = np.zeros(m), np.zeros((m, m))
    for j in range(m):
        for i in range(n):
            mean[j] += data[i, j]
        mean[j] /= n
    for i in range(m):
        for j in range(i, m):
            for k in range(n):
                result[i, j] += (data[k, i] - mean[i]) * (data[k, j] - mean[j])
            result[i, j] /= n - 1
            result[j, i] = result[i, j]
    return result


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, n + 20)), 1.5), 150, whole_arrays=True)
def triangular_product(a, b, alpha):
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    b *= alpha


@program(lambda rng, n: (np.exp(-np.arange(n) / 3.0) * 0.9,), 1500, whole_arrays=True)
def levinson(r):
    y, alpha, beta = np.empty_like(r), -r[0] / 2, 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + np.sum(r[:k][::-1] * y[:k])) / (2 * beta)
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y


@program(lambda rng, n: (100.0, 105.0, 0.05, 0.2, n), 2000, whole_arrays=True)
def american_put(spot, strike, rate, volatility, steps):
    up, growth = math.exp(volatility / math.sqrt(steps)), math.exp(rate / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** (2.0 * np.arange(steps + 1) - steps)
    values = np.maximum(strike - prices, 0.0)
    for _ in range(steps):
        prices = prices[1:] / up
        values = np.maximum((p * values[1:] + (1 - p) * values[:-1]) / growth, strike - prices)
    return values[0]


@program(lambda rng, n: (np.array([1.0, 1.0, 1.0]), 1e-4, n), 20_000, 100)
def lorenz_attractor(start, dt, steps):
    def slope(s):
        return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    path = np.zeros((steps + 1, 3))
    path[0] = start
    for n in range(steps):
        k1 = slope(path[n])
        k2 = slope(path[n] + dt / 2 * k1)
        k3 = slope(path[n] + dt / 2 * k2)
        k4 = slope(path[n] + dt * k3)
        path[n + 1] = path[n] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


@program(lambda rng, n: (rng.random(1 << n) + 0j,), 16, 6)
def radix_2_transform(a):
    n, j = len(a), 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j ^= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    half = 1
    while half < n:
        turns = np.exp(-1j * np.pi * np.arange(half) / half)
        for start in range(0, n, 2 * half):
            for k in range(half):
                u, v = a[start + k], a[start + k + half] * turns[k]
                a[start + k], a[start + k + half] = u + v, u - v
        half *= 2


@program(lambda rng, n: (rng.random(n),), 30_000, 100)
def heapsort(a):
    def sift(root, end):
        while 2 * root + 1 < end:
            child = 2 * root + 1
            if child + 1 < end and a[child] < a[child + 1]:
                child += 1
            if a[root] >= a[child]:
                break
            a[root], a[child] = a[child], a[root]
            root = child

    for start in range(len(a) // 2 - 1, -1, -1):
        sift(start, len(a))
    for end in range(len(a) - 1, 0, -1):
        a[0], a[end] = a[end], a[0]
        sift(0, end)


def _roads(rng, n):
    offsets, neighbours = sparse_graph(rng, n)
    return offsets, neighbours, rng.random(len(neighbours))


@program(_roads, 20_000)
def shortest_paths(offsets, neighbours, lengths):
    distance = np.full(len(offsets) - 1, np.inf)
    distance[0] = 0.0
    heap = [(0.0, 0)]
    while len(heap) > 0:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for e in range(offsets[u], offsets[u + 1]):
            v = neighbours[e]
            if d + lengths[e] < distance[v]:
                distance[v] = d + lengths[e]
                heapq.heappush(heap, (distance[v], v))
    return distance


@program(lambda rng, n: (rng.random((n, 2)), 0.02), 2000, 100)
def close_pairs(points, radius):
    first, second = [], []
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            if (points[i, 0] - points[j, 0]) ** 2 + (points[i, 1] - points[j, 1]) ** 2 < radius**2:
                first.append(i)
                second.append(j)
    return np.array(first), np.array(second)


@program(lambda rng, n: (rng.random((n, n)), 2, 1.5, 0.1), 160, 12)
def bilateral_filter(image, radius, spatial, tonal):
    height, width = image.shape
    out = np.empty_like(image)
    for y in range(height):
        for x in range(width):
            total = weights = 0.0
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    yy, xx = y + dy, x + dx
                    if yy < 0 or yy >= height or xx < 0 or xx >= width:
                        continue
                    gap = image[yy, xx] - image[y, x]
                    w = math.exp(-(dx * dx + dy * dy) / (2 * spatial**2) - gap * gap / (2 * tonal**2))
                    total += w * image[yy, xx]
                    weights += w
            out[y, x] = total / weights
    return out


@program(lambda rng, n: (rng.random((n, n)) * 255,), 500)
def dither(image):
    height, width = image.shape
    for y in range(height - 1):
        for x in range(1, width - 1):
            old = image[y, x]
            image[y, x] = 255.0 if old > 127 else 0.0
            error = old - image[y, x]
            image[y, x + 1] += error * 7 / 16
            image[y + 1, x - 1] += error * 3 / 16
            image[y + 1, x] += error * 5 / 16
            image[y + 1, x + 1] += error / 16


@program(lambda rng, n: (rng.normal(size=n), 50), 50_000, 100, whole_arrays=True)
def rolling_scores(x, window):
    scores = np.full(len(x), np.nan)
    for i in range(window, len(x)):
        past = x[i - window : i]
        scores[i] = (x[i] - past.mean()) / past.std()
    return scores


@program(lambda rng, n: (rng.normal(size=(n, 2)),), 3000, whole_arrays=True)
def kalman_filter(measured):
    move, see = np.eye(4), np.eye(2, 4)
    move[0, 2] = move[1, 3] = 0.1
    x, p, track = np.zeros(4), np.eye(4), np.empty((len(measured), 4))
    for t in range(len(measured)):
        x, p = move @ x, move @ p @ move.T + 0.01 * np.eye(4)
        gain = p @ see.T @ np.linalg.inv(see @ p @ see.T + np.eye(2))
        x, p = x + gain @ (measured[t] - see @ x), (np.eye(4) - gain @ see) @ p
        track[t] = x
    return track


@program(lambda rng, n: (rng.normal(size=(n, 50)), rng.normal(size=n), 0.01, 20), 1000, whole_arrays=True)
def lasso(x, y, penalty, sweeps):
    w, residual = np.zeros(x.shape[1]), y.copy()
    for _ in range(sweeps):
        for j in range(x.shape[1]):
            norm = np.sum(x[:, j] ** 2)
            rho = np.sum(x[:, j] * residual) + w[j] * norm
            new = np.sign(rho) * max(abs(rho) - penalty * len(y), 0.0) / norm
            residual -= (new - w[j]) * x[:, j]
            w[j] = new
    return w


def _network(rng, n):
    weights = rng.normal(size=(20, 64)) / 5, rng.normal(size=(64, 3)) / 8
    return rng.normal(size=(n, 20)), rng.normal(size=(n, 3)), *weights, 5


@program(_network, 2000, 100, whole_arrays=True)
def minibatches(x, y, w1, w2, epochs):
    for _ in range(epochs):
        for start in range(0, len(x), 32):
            batch, wanted = x[start : start + 32], y[start : start + 32]
            hidden = np.tanh(batch @ w1)
            error = (hidden @ w2 - wanted) / len(batch)
            back = (error @ w2.T) * (1 - hidden**2)
            w2 -= 0.01 * (hidden.T @ error)
            w1 -= 0.01 * (batch.T @ back)


@program(lambda rng, n: (letters(rng, n), letters(rng, 6)), 1_000_000, 5000)
def count_matches(text, pattern):
    count = 0
    for i in range(len(text) - len(pattern) + 1):
        for j in range(len(pattern)):
            if text[i + j] != pattern[j]:
                break
        else:
            count += 1
    return count


@program(lambda rng, n: (rng.random((n, 2)), rng.random((40, 2))), 20_000)
def inside_polygon(points, corners):
    inside = np.zeros(len(points), np.bool_)
    for p in range(len(points)):
        x, y = points[p]
        j = len(corners) - 1
        for i in range(len(corners)):
            (xi, yi), (xj, yj) = corners[i], corners[j]
            if (yi > y) != (yj > y) and x < (xj - xi) * (y - yi) / (yj - yi) + xi:
                inside[p] = not inside[p]
            j = i
    return inside


@program(lambda rng, n: (np.sort(rng.random(1000)), rng.random(1000), rng.random(n)), 50_000)
def interpolate(xs, ys, wanted):
    out = np.empty_like(wanted)
    for i in range(wanted.size):
        k = min(max(np.searchsorted(xs, wanted[i]) - 1, 0), len(xs) - 2)
        out[i] = ys[k] + (ys[k + 1] - ys[k]) * (wanted[i] - xs[k]) / (xs[k + 1] - xs[k])
    return out


@program(lambda rng, n: (rng.random((n, n)),), 120, 12)
def median_filter(image):
    out = image.copy()
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            out[y, x] = np.median(image[y - 1 : y + 2, x - 1 : x + 2])
    return out


@program(lambda rng, n: (dominant(rng, n), rng.random(n), 1.2, 20), 400)
def over_relaxation(a, b, omega, sweeps):
    x = np.zeros(len(b))
    for _ in range(sweeps):
        for i in range(len(b)):
            total = 0.0
            for j in range(len(b)):
                if j != i:
                    total += a[i, j] * x[j]
            x[i] += omega * ((b[i] - total) / a[i, i] - x[i])
    return x


@program(lambda rng, n: (rng.integers(0, 256, n).astype(np.uint8),), 200_000, 100)
def checksum(data):
    crc = 0xFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xA001
            else:
                crc >>= 1
    return crc
