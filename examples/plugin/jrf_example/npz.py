"""A file format: NumPy's archive, with the arrays "channels" and "affine"."""

import numpy as np

import jrf


class Npz:
    suffixes = (".npz",)

    def claims(self, path, head):
        return 50 * (head.startswith(b"PK") and b"channels.npy" in head)

    def read(self, path):
        with np.load(path) as archive:
            channels, affine, space = archive["channels"], archive["affine"], str(archive["space"])
        pixels, axis = (channels[0], None) if len(channels) == 1 else (channels, 0)
        return [jrf.Image(pixels, affine=affine, channel_axis=axis, space=space or None)]

    def write(self, images, path):
        (image,) = images
        np.savez(path, channels=image.channels, affine=image.affine, space=image.space or "")

    def losses(self, image):
        has = {"its mask": image.mask is not None, "its channels' meaning": image.meaning.channels}
        return [name for name, present in has.items() if present]
