"""Pose error and manipulability of a six-joint arm from Denavit-Hartenberg rows."""

import math


def inputs(rng):
    q = rng.normal([0.3, -1.0, 1.2, -0.6, 1.1, 0.4], 0.15)
    h = math.pi / 2
    dh = [(0.1, 0, h), (0, -0.42, 0), (0, -0.39, 0), (0.11, 0, h), (0.09, 0, -h)]
    return q, [*dh, (0.08, 0, 0)], rng.uniform(-0.5, 0.5, 3)


def _link(np, theta, d, a, alpha):
    ct, st = np.cos(theta), np.sin(theta)
    ca, sa = np.cos(alpha), np.sin(alpha)
    return np.array(
        [
            [ct, -st * ca, st * sa, a * ct],
            [st, ct * ca, -ct * sa, a * st],
            [0, sa, ca, d],
            [0, 0, 0, 1],
        ]
    )


def loss(np, q, dh, goal):
    frames = [np.eye(4)]
    for theta, row in zip(q, dh, strict=True):
        frames.append(frames[-1] @ _link(np, theta, *row))
    tip, rotation = frames[-1][:3, 3], frames[-1][:3, :3]
    J = np.column_stack([np.hstack([np.cross(T[:3, 2], tip - T[:3, 3]), T[:3, 2]]) for T in frames[:-1]])
    manipulability = np.sqrt(np.linalg.det(J @ J.T))
    tilt = np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1.0, 1.0))
    over = sum(max(abs(angle) - 0.9, 0.0) ** 2 for angle in q)
    return np.linalg.norm(tip - goal) + 0.1 * tilt - manipulability + over
