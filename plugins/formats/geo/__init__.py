"""GeoTIFF, JPEG 2000 and all else that GDAL reads. The world is the map's x and y."""

from .reading import read, read_flir
from .writing import write, write_affine, write_cog

__all__ = ["read", "read_flir", "write", "write_affine", "write_cog"]
