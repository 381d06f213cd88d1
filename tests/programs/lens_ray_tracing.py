"""Spot size of a thick singlet lens, traced ray by ray."""

import math
from collections import namedtuple

Surface = namedtuple("Surface", "z radius index")
HEIGHTS = (0.3, 0.7, 40.0)


def inputs(rng):
    return (rng.normal([5.0, -6.0, 0.6, 1.5, 5.5], 0.02),)


def loss(np, design):
    def unit(v):
        v = np.array(v, dtype=float)
        v /= np.linalg.norm(v)
        return v

    def refract(origin, direction, surface, n1):
        centre = np.array([0, 0, surface.z + surface.radius])
        b = np.dot(origin - centre, direction)
        disc = b**2 - (np.sum(np.square(origin - centre)) - surface.radius**2)
        if disc < 0:
            return None
        origin += (-b - np.sign(surface.radius) * np.sqrt(disc)) * direction
        normal = unit(origin - centre)
        if normal @ direction > 0:
            normal *= -1
        eta, cos_i = n1 / surface.index, -normal.dot(direction)
        sin_t = eta * np.linalg.norm(np.cross(normal, direction))
        return eta * direction + (eta * cos_i - np.cos(np.arcsin(min(sin_t, 1.0)))) * normal

    r1, r2, thickness, glass, screen = (np.double(v) for v in design)
    hits = np.empty((0, 2))
    for h in HEIGHTS:
        origin, direction, n = np.r_[h, 0.1, -1.0], unit((0, math.radians(1), 1)), 1.0
        for surface in [Surface(0, r1, glass), Surface(thickness, r2, 1.0)]:
            direction, n = refract(origin, direction, surface, n), surface.index
            if direction is None:
                break
        else:
            x, y, _ = origin + direction * (screen - origin[-1]) / direction[-1]
            hits = np.append(hits, [[x, y]], axis=0)
    return np.hypot(*(hits - hits.mean(axis=0)).T).mean() + np.ptp(hits[:, 0])
