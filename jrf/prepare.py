"""From images to the pyramids that a method registers."""

from collections.abc import Sequence

from jrf.errors import InputError
from jrf.fusion import all_eight_bit, span_of
from jrf.image import Image
from jrf.inputs import label, naming
from jrf.presets import Method
from jrf.registration.pyramid import Pyramid
from jrf.threads import Workers

SHORTEST_SIDE = {2: 16, 3: 8}


def build_pyramids(
    images: Sequence[Image], method: Method, channel: int | None, workers: Workers
) -> list[Pyramid]:
    """Each image's pyramid. `channel` applies to those that have several."""
    stretch = not all_eight_bit(images)

    def build(index: int) -> Pyramid:
        image = images[index]
        own, shortest = channel if image.n_channels > 1 else None, SHORTEST_SIDE[image.ndim]
        with naming(label(index, image)):
            if min(image.shape) < shortest:
                raise InputError(
                    f"The shape {image.shape} is too small to register. "
                    f"Each axis needs at least {shortest} pixels."
                )
            if own is not None and own >= image.n_channels:
                raise InputError(f"channel is {own}, but it has only 0 to {image.n_channels - 1}.")
            grey = image.grey(own, offset=image.pedestal(own))
            # The papers leave outliers to their mixtures, and their F is on fusion's scale.
            span = None if method.cost == "local" else span_of(grey, stretch=stretch)
            return Pyramid.build(
                grey, image.affine, workers, span=span, coefficients=method.coefficients
            )

    return workers.map(build, range(len(images)))
