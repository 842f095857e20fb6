"""xarray's DataArrays, whose dimensions and coordinates say what an `Image` holds."""

import math
from typing import Any

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.grid import TO_CORNERS, Grid
from jrf.core.meaning import NO_CRS, Channel, Meaning, is_map
from jrf.errors import InputError, missing_extra

AXES = {
    **dict.fromkeys(("x", "lon", "longitude", "easting"), "x"),
    **dict.fromkeys(("y", "lat", "latitude", "northing"), "y"),
    "z": "z",
    **dict.fromkeys(("t", "time"), "time"),
}
ATTRIBUTES = {"unit": "units", "scale": "scale_factor", "offset": "add_offset"}  # CF's names
UNEVEN = 0.05  # of a pixel; coordinates in single precision are that far off
EPOCH = "seconds since 1970"


def has_named_axes(pixels: Any) -> bool:
    return hasattr(pixels, "coords") and {"x", "y"} <= set(map(_axis, pixels.dims))


def unpacked(array: Any) -> tuple[Any, Floats, int | None, Meaning]:
    """Its pixels, with any time points and bands on the first axis; its affine; that axis."""
    array = array.squeeze([name for name, length in array.sizes.items() if length == 1])
    named = {_axis(name): name for name in array.dims}
    spatial = [named[axis] for axis in "zyx" if axis in named]
    time = [named["time"]] if "time" in named else []
    bands = [name for name in array.dims if name not in spatial + time]
    if len(bands) > 1:
        raise InputError(
            f"Its dimensions are {array.dims}. Select or stack all but one of {bands}."
        )
    pixels = array.transpose(*time, *bands, *spatial).data
    if time and bands:
        pixels = pixels.reshape(-1, *pixels.shape[2:])
    affine, space = _placement(array, spatial)
    times, unit = _times(array[time[0]]) if time else ((), None)
    meaning = Meaning(
        channels=_channels(array, bands),
        space=space,
        anchors={"dims": list(map(str, spatial))},
        times=times,
        time_unit=unit,
    )
    return pixels, affine, 0 if time or bands else None, meaning


def packed(channels: Any, grid: Grid, meaning: Meaning, *, has_bands: bool) -> Any:
    """A DataArray of pixels (n_channels, *shape)."""
    try:
        import xarray
    except ModuleNotFoundError as error:
        raise missing_extra("to_xarray", error, "geo") from error
    ndim, count = len(grid.shape), len(channels) // meaning.n_times
    spatial = grid.anchors.get("dims") or ("xyz"[:ndim] if grid.space == "RAS" else "zyx"[-ndim:])
    coords = _coordinates(grid, list(spatial))
    leading = {"time": meaning.n_times} if meaning.n_times > 1 else {}
    if leading:
        times, dated = np.array(meaning.times), meaning.time_unit == EPOCH
        coords["time"] = (1e3 * times).round().astype("datetime64[ms]") if dated else times
    own = [meaning.channel(index) for index in range(count)]
    if count > 1 or (has_bands and not leading):
        leading["band"] = count
        coords["band"] = [each.name or str(n) for n, each in enumerate(own, 1)]
        if not any(each.name for each in own):
            coords["band"] = np.arange(1, count + 1)
    attrs = {}
    for field, key in (ATTRIBUTES | {"nodata": "_FillValue"}).items():
        values = [getattr(each, field) for each in own]
        if set(values) != {getattr(Channel(), field)}:
            attrs[key] = values[0] if len(set(values)) == 1 else tuple(values)
    pixels = channels.reshape(*leading.values(), *grid.shape)
    found = xarray.DataArray(pixels, coords, [*leading, *spatial], grid.name, attrs)
    if "spatial_ref" in coords:
        found.encoding["grid_mapping"] = "spatial_ref"
    return found


def _axis(name: object) -> str | None:
    return AXES.get(str(name).lower())


def _placement(array: Any, spatial: list[Any]) -> tuple[Floats, str | None]:
    mapping: Any = next((x.attrs for x in array.coords.values() if "crs_wkt" in x.attrs), {})
    space = mapping.get("crs_wkt") or array.attrs.get("crs")
    corners = np.array(mapping.get("GeoTransform", "0 1 0 0 0 1").split(), float).reshape(2, 3)
    measured = [name for name in spatial if name in array.coords]
    if len(spatial) == 2 and (corners[0, 2] or corners[1, 1] or (space and not measured)):
        return np.vstack([corners[:, [1, 2, 0]], [0, 0, 1]]) @ TO_CORNERS, str(space or NO_CRS)
    affine = np.eye(len(spatial) + 1)
    for name in measured:
        axis, values = spatial.index(name), np.asarray(array[name], float)
        step = (values[-1] - values[0]) / (len(values) - 1)
        if not np.abs(values - np.linspace(values[0], values[-1], len(values))).max() < (
            UNEVEN * abs(step)
        ):
            raise InputError(f"Its coordinates along {name} are not evenly spaced.")
        affine[axis, [axis, -1]] = step, values[0]
    if len(spatial) > 2 or not measured:
        return affine, None
    if not space and str(spatial[-1]).lower().startswith("lon"):
        space = "EPSG:4326"
    return affine[[1, 0, 2]], str(space or NO_CRS)


def _channels(array: Any, bands: list[Any]) -> tuple[Channel, ...]:
    count = math.prod(array.sizes[name] for name in bands)
    attrs = {"_FillValue": array.attrs.get("nodata"), **array.attrs}
    if bands and array[bands[0]].dtype.kind in "OUT":
        attrs["long_name"] = list(map(str, array[bands[0]].values))
    keys = ATTRIBUTES | {"name": "long_name", "nodata": "_FillValue"}
    stated = {field: np.ravel(attrs[key]).tolist() for field, key in keys.items() if key in attrs}
    # A selection of bands keeps the attributes of all, which then say nothing of these.
    fitting = {field: values for field, values in stated.items() if len(values) in (1, count)}
    return tuple(
        Channel(**{field: values[n % len(values)] for field, values in fitting.items()})
        for n in range(count)
    )


def _times(coordinate: Any) -> tuple[tuple[float, ...], str | None]:
    values = coordinate.values
    if values.dtype.kind == "M":
        return tuple(((values - np.datetime64(0, "s")) / np.timedelta64(1, "s")).tolist()), EPOCH
    numbers = values if values.dtype.kind in "iuf" else np.arange(len(values))
    return tuple(numbers.astype(float).tolist()), None


def _coordinates(grid: Grid, names: list[str]) -> dict[str, Any]:
    """Along each axis; or, for a turned grid, at each pixel, under names such as "xc"."""
    coords: dict[str, Any] = {}
    affine, ndim = grid.affine, len(names)
    if is_map(grid.space):
        corners = (affine @ np.linalg.inv(TO_CORNERS))[:2, [2, 0, 1]]
        attrs = {"GeoTransform": " ".join(map(repr, corners.ravel().tolist()))}
        if grid.space != NO_CRS:
            from rasterio.crs import CRS

            attrs["crs_wkt"] = attrs["spatial_ref"] = CRS.from_user_input(grid.space).to_wkt()
        coords["spatial_ref"], affine = ((), 0, attrs), affine[[1, 0, 2]]
    indices = np.indices(grid.shape, sparse=True)
    for axis, name in enumerate(names):
        if np.count_nonzero(affine[:ndim, :ndim] * (1 - np.eye(ndim))):
            steps = zip(affine[axis], indices, strict=False)
            coords[f"{name}c"] = names, sum(step * each for step, each in steps) + affine[axis, -1]
        else:
            coords[name] = affine[axis, axis] * indices[axis].ravel() + affine[axis, -1]
    return coords
