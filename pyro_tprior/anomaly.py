import torch

PARTICLES = 16


def calibration_rows(f):
    return max(100, min(2000, 2**21 // f))


def surprises(vae, x, log_prob):
    return -log_prob[:, None]


def calibrate(s):
    return s.median(0).values


def score(s, c):
    return s[:, 0]
