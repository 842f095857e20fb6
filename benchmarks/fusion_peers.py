"""Fusion rules and metrics as they are usually built on OpenCV, for 8-bit pictures."""

from functools import partial

import cv2
import numpy as np

cv2.setNumThreads(1)


def guided(sources):
    """Li, Kang and Hu's guided-filter fusion of 2013, on OpenCV."""

    def smooth(guide, weight, radius, floor):
        box = partial(cv2.blur, ksize=(2 * radius + 1,) * 2)
        mean, level = box(guide), box(weight)
        gain = (box(guide * weight) - mean * level) / (box(guide * guide) - mean**2 + floor)
        return box(gain) * guide + box(level - gain * mean)

    images = np.array(sources) / np.float32(255)
    salience = [cv2.GaussianBlur(np.abs(cv2.Laplacian(x, -1)), (11, 11), 5) for x in images]
    winner, base = np.argmax(salience, 0), np.array([cv2.blur(x, (31, 31)) for x in images])
    fused = 0
    for layer, *settings in ((base, 45, 0.3), (images - base, 7, 1e-6)):
        shares = [smooth(x, np.float32(winner == d), *settings) for d, x in enumerate(images)]
        shares = np.clip(shares, 1e-12, 1)
        fused = fused + (shares * layer).sum(0) / shares.sum(0)
    return np.rint(255 * fused.clip(0, 1)).astype(np.uint8)


def laplacian(sources):
    levels, bands = [np.float32(each) for each in sources], []
    while min(levels[0].shape) >= 16:
        coarse = [cv2.pyrDown(each) for each in levels]
        band, *others = (
            fine - cv2.pyrUp(small, dstsize=fine.shape[::-1])
            for fine, small in zip(levels, coarse, strict=True)
        )
        for other in others:
            band = np.where(np.abs(other) > np.abs(band), other, band)
        bands.append(band)
        levels = coarse
    fused = np.mean(levels, 0)
    for band in reversed(bands):
        fused = cv2.pyrUp(fused, dstsize=band.shape[::-1]) + band
    return np.rint(fused.clip(0, 255)).astype(np.uint8)


def mean(sources):
    total = np.zeros(sources[0].shape, np.float32)
    for source in sources:
        cv2.accumulate(source, total)
    return cv2.convertScaleAbs(total, alpha=1 / len(sources))


def qabf(sources, fused):
    def edges(image):
        across, down = (cv2.Sobel(image, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
        return cv2.magnitude(across, down) + 1e-9, cv2.phase(across, down) % np.pi

    (strength, angle), kept, total = edges(fused), 0, 0
    for own, direction in map(edges, sources):
        size, turn = cv2.min(own, strength) / cv2.max(own, strength), cv2.absdiff(angle, direction)
        shares = (1 + cv2.exp(-15 * (size - 0.5))) * (1 + cv2.exp(-22 * (0.2 - turn * (2 / np.pi))))
        kept, total = kept + (own / shares).sum(), total + own.sum()
    return 0.9994 * 0.9879 * kept / total


def mi(sources, fused):
    def entropy(counts):
        shares = counts[counts > 0] / counts.sum()
        return -(shares * np.log2(shares)).sum()

    joints = [cv2.calcHist([x, fused], [0, 1], None, [256, 256], [0, 256] * 2) for x in sources]
    return sum(entropy(each.sum(0)) + entropy(each.sum(1)) - entropy(each) for each in joints)


def ag(sources, fused):
    image = np.float32(fused)
    steps = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return cv2.mean(cv2.magnitude(*steps))[0] / 2**0.5


def mssim(sources, fused):
    blur, b, found = partial(cv2.GaussianBlur, ksize=(11, 11), sigmaX=1.5), np.float32(fused), []
    own = blur(b)
    spread = blur(b * b) - own * own
    for a in map(np.float32, sources):
        level = blur(a)
        top = (2 * level * own + 6.5025) * (2 * (blur(a * b) - level * own) + 58.5225)
        bottom = (level**2 + own**2 + 6.5025) * (blur(a * a) - level**2 + spread + 58.5225)
        found.append((top / bottom)[5:-5, 5:-5].mean())
    return np.mean(found)
