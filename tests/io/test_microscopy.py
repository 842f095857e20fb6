"""Microscopes' files: sets, series, axes, units and annotations."""

import json
import struct
import sys
import uuid
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from pylibCZIrw import czi

import jrf

pytestmark = pytest.mark.usefixtures("here")
SLIDING = "--transform translation --no-fuse"
SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
OME = f'<?xml version="1.0"?><OME xmlns="{SCHEMA}" UUID="{{}}">{{}}</OME>'


@pytest.fixture(scope="module")
def movie(scene):
    """(time, channel, row, column), with some true zeros."""
    bands = np.uint16(4000 * (np.array(scene[:2]) - 0.1).clip(0))
    return np.stack(
        [bands[:, y : y + 100, x : x + 120] for y, x in [(0, 0), (4, 1), (2, 6), (5, 5)]]
    )


def assert_steady(frames, first):
    assert np.abs(frames - first.astype(float))[..., 8:-8, 8:-8].mean() < 8


@pytest.mark.parametrize("companion", [False, True])
@pytest.mark.parametrize("axis", "CTZ")
def test_a_file_of_a_set_is_its_own_planes_and_a_series_is_the_whole(movie, axis, companion):
    ids, count = [uuid.UUID(int=n).urn for n in range(3)], 2 if axis == "C" else 1
    sizes = " ".join(f'Size{each}="{2 if each == axis else 1}"' for each in "CTZ")
    body = '<Image><Pixels DimensionOrder="XYCZT" Type="uint16" '
    body += f'SizeX="120" SizeY="100" {sizes} PhysicalSizeX="2">'
    body += "".join(f'<Channel Name="{405 + n}"/>' for n in range(count))
    for n in range(2):
        body += f'<TiffData First{axis}="{n}" IFD="0">'
        body += f'<UUID FileName="{n}.ome.tif">{ids[n]}</UUID></TiffData>'
    body += "</Pixels></Image>"
    Path("set.companion.ome").write_text(OME.format(ids[2], body))
    pointer = f'<BinaryOnly MetadataFile="set.companion.ome" UUID="{ids[2]}"/>'
    for n in range(2):
        text = OME.format(ids[n], pointer if companion else body)
        tifffile.imwrite(f"{n}.ome.tif", movie[n, 0], description=text, metadata=None)

    own = jrf.read("1.ome.tif")
    assert_array_equal(own, movie[1, 0])
    assert (own.meaning.channel(0).name, own.affine[0, 0]) == (str(404 + count), 2)
    assert_array_equal(jrf.read("1.ome.tif#0"), movie[:2, 0])
    assert_array_equal(jrf.read_frames("1.ome.tif"), movie[:2, 0])
    Path("0.ome.tif").unlink()
    assert_array_equal(jrf.read("1.ome.tif"), movie[1, 0])
    with pytest.raises(jrf.InputError, match="lacks a file"):
        jrf.read_frames("1.ome.tif")


@pytest.mark.parametrize("limit", [None, "4MiB"])
@pytest.mark.parametrize("axes", ["TCZYX", "CTZYX", "ZTCYX", "CZTYX"])
def test_axes_may_come_in_any_order(rng, axes, limit):
    pixels = rng.integers(0, 999, (3, 2, 9, 70, 80), "u2")
    stored = pixels.transpose(["TCZYX".index(axis) for axis in axes])
    tifffile.imwrite("a.ome.tif", stored, metadata={"axes": axes})
    frames = jrf.read_frames("a.ome.tif", max_memory=limit)
    assert frames[0].is_lazy == bool(limit)
    assert_array_equal([frame.channels for frame in frames], pixels)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_a_movie_comes_back_with_its_time_step_and_its_gaps(movie, command, kind):
    step = (
        {"TimeIncrement": 5, "TimeIncrementUnit": "min"}
        if kind == "ome"
        else {"finterval": 5, "tunit": "min"}
    )
    tifffile.imwrite("a.tif", movie, metadata={"axes": "TCYX", **step}, **{kind: True})
    command(f"register a.tif -o out {SLIDING}")
    with tifffile.TiffFile("out/aligned/a.tif") as tiff:
        assert (len(tiff.pages), tiff.series[0].axes, tiff.series[0].kind) == (8, "TCYX", kind)
        assert_steady(tiff.asarray(), movie[0])
        notes = (
            tiff.imagej_metadata or tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        )
    assert step.items() <= notes.items()
    usable = jrf.load("out").aligned[1].usable
    assert (usable[:4].any(), usable[4:, 1:].all()) == (False, True)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {"metadata": None}, {}])
def test_another_channel_is_moved_frame_by_frame(movie, command, options):
    for name, frames in (
        ("red.tif", movie[:, 0]),
        ("green.tif", movie[:, 1]),
        ("short.tif", movie[:2, 1]),
    ):
        tifffile.imwrite(name, frames, photometric="minisblack", **options)
    command(f"register red.tif -o out {SLIDING}")
    command("apply out green.tif -s red.tif -o moved.tif")
    assert_steady(tifffile.imread("moved.tif"), movie[0, 1])
    assert "2 frames, but 4" in command("apply out short.tif -s red.tif -o other.tif", 2)
    assert_steady(jrf.load("out").apply("green.tif", source="each").pixels, movie[0, 1])


@pytest.mark.parametrize("parts", [2, 4])
def test_a_movie_saved_in_parts_gives_all_of_its_frames(movie, parts):
    for part in np.split(movie[:, 0], parts):
        tifffile.imwrite("a.tif", part, append=True)
    assert_array_equal(jrf.read_frames("a.tif"), movie[:, 0])


@pytest.mark.parametrize("share", [0.3, 0.6, 0.97])
@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {}, {"metadata": None, "compression": "zlib"}]
)
def test_a_movie_that_is_cut_short_is_refused(movie, options, share):
    tifffile.imwrite("a.tif", movie[:, 0], photometric="minisblack", **options)
    content = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(content[: int(share * len(content))])
    with pytest.raises(jrf.InputError, match=r"a\.tif.*(shorter|cut short)"):
        jrf.read_frames("a.tif")


def test_several_series_are_named_and_one_can_be_picked(movie, command):
    with tifffile.TiffWriter("wells.ome.tif") as tiff:
        for name, pixels in zip(("A", "B", "C", "label image"), movie[:, 0], strict=True):
            tiff.write(pixels, metadata={"Name": name})
    with pytest.raises(jrf.InputError, match=r"3 series: #0 A, #1 B, #2 C\."):
        jrf.read("wells.ome.tif")
    assert_array_equal(jrf.read("wells.ome.tif", series="B"), movie[1, 0])
    command(f"register wells.ome.tif#2 wells.ome.tif#A -o out {SLIDING}")
    assert_array_equal(tifffile.imread("out/aligned/wells-2.ome.tif", series=None), movie[2, 0])
    said = command("apply out wells.ome.tif#1 -s 1 -o wells.ome.tif --overwrite", 2)
    assert "is an input" in said


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        ("Å", 5000),
        ("\N{ANGSTROM SIGN}", 5000),
        ("pm", 5e5),
        ("m", 5e-7),
        ("\N{GREEK SMALL LETTER MU}m", 0.5),
        ("in", 0.5 / 25_400),
    ],
)
def test_ome_lengths_come_in_micrometres(unit, size):
    sizes = {f"PhysicalSize{axis}": size for axis in "XY"}
    tifffile.imwrite(
        "a.ome.tif", np.ones((9, 9), "u1"), metadata=sizes | {f"{key}Unit": unit for key in sizes}
    )
    assert_allclose(jrf.read("a.ome.tif").affine.diagonal(), [0.5, 0.5, 1])


@pytest.mark.parametrize(
    ("unit", "size"), [("\\u00B5m", 1), ("Microns", 1), ("nanometre", 1e-3), ("pixel", None)]
)
def test_imagej_has_a_unit_for_each_axis(unit, size):
    notes = {"axes": "ZYX", "unit": unit, "spacing": 3} | ({"zunit": "mm"} if size else {})
    tifffile.imwrite(
        "a.tif", np.ones((9, 9, 9), "u1"), imagej=True, resolution=(2, 4), metadata=notes
    )
    wanted = [3000, size / 4, size / 2, 1] if size else 1
    assert_allclose(jrf.read("a.tif").affine.diagonal(), wanted)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "tile": (32, 32)},
        {"compression": "jpeg", "planarconfig": "separate"},
    ],
)
def test_luma_and_chroma_are_read_as_colours(scene, options):
    picture = PIL.Image.fromarray(np.uint8(250 * np.dstack(scene[:3])))
    stored = np.asarray(picture.convert("YCbCr"))
    stored = np.moveaxis(stored, -1, 0) if "planarconfig" in options else stored
    tifffile.imwrite("a.tif", stored, photometric="ycbcr", subsampling=(1, 1), **options)
    assert np.abs(np.asarray(jrf.read("a.tif"), float) - picture).mean() < 3


def test_an_aperio_slide_has_its_pixel_size_and_no_label(rng):
    pixels, start = rng.integers(0, 255, (128, 128, 3), "u1"), "Aperio Image Library v12\n"
    with tifffile.TiffWriter("a.svs") as tiff:
        tiff.write(pixels, tile=(64, 64), description=start + "x|MPP = 0.25", metadata=None)
        for name, kind in (("", 0), ("label", 1), ("macro", 9)):
            tiff.write(pixels[:60], description=start + name, subfiletype=kind, metadata=None)
    image = jrf.read("a.svs")
    assert (image.shape, image.space, image.affine[0, 0]) == ((128, 128), "µm", 0.25)


def test_a_zarr_movie_keeps_its_time_and_channels(movie, command):
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    moves = [{"type": "scale", "scale": [30, 1, 0.5, 0.5]}]
    group = zarr.open_group("a.zarr", mode="w")
    group.create_array("0", data=movie)
    scales = [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": moves}]}]
    group.attrs["ome"] = {
        "multiscales": scales,
        "omero": {"channels": [{"label": x} for x in "ab"]},
    }
    command(f"register a.zarr -o out {SLIDING}")
    found = zarr.open_group("out/aligned/a.zarr", mode="r")
    scales = found.attrs["multiscales"][0]
    assert (scales["axes"], scales["datasets"][0]["coordinateTransformations"][:1]) == (axes, moves)
    assert found.attrs["omero"] == group.attrs["ome"]["omero"]
    assert_steady(found["0"][...], movie[0])


def test_a_czi_files_scenes_times_and_colours(movie, command):
    with czi.create_czi("a.czi") as out:
        for scene, time, channel in np.ndindex(2, 4, 2):
            plane = movie[time, channel] + np.uint16(scene)
            out.write(
                plane[..., None], (500 * scene - 7, 9), {"T": time, "C": channel}, scene=scene
            )
        out.write_metadata(channel_names={0: "DNA", 1: "Actin"}, scale_x=6e-7, scale_y=7e-7)
    assert "2 series" in command("register a.czi -o out", 2)
    image = jrf.read("a.czi#1")
    assert_array_equal(image, movie.reshape(8, 100, 120) + 1)
    assert_allclose(image.affine.diagonal(), [0.7, 0.6, 1])
    command(f"register a.czi#0 -o out {SLIDING}")
    with tifffile.TiffFile("out/aligned/a.ome.tif") as tiff:
        assert 'Name="Actin"' in tiff.ome_metadata
        assert_steady(tiff.asarray(), movie[0])
    with czi.create_czi("b.czi") as out:
        out.write(np.full((20, 30, 3), [1, 2, 3], "u1"))  # blue first
    assert (jrf.read("b.czi").rgb, jrf.read("b.czi").pixels[0, 0].tolist()) == (True, [3, 2, 1])


def test_a_leica_scan_gives_a_series_for_each_tile(movie):
    def text(string):
        return b"*" + struct.pack("<I", len(string)) + string.encode("utf-16-le")

    steps = [(1, 120, 2), (2, 100, 240), (10, 4, 48_000)]
    axes = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{n}" Origin="0" '
        f'Length="{(n - 1) * 5e-7}" Unit="m" BitInc="0" BytesInc="{step}"/>'
        for axis, n, step in steps
    )
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
        'NameOfMeasuredQuantity="" Unit="" LUTName="Red" '
        f'IsLUTInverted="0" BytesInc="{step}" BitInc="0"/>'
        for step in (0, 24_000)
    )
    contents = text(
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Children><Element Name="scan">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{axes}"
        f'</Dimensions></ImageDescription></Image></Data><Memory Size="{movie.nbytes}" '
        'MemoryBlockID="Block"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    block = b"*" + struct.pack("<Q", movie.nbytes) + text("Block")
    parts = (struct.pack("<II", 0x70, len(each)) + each for each in (contents, block))
    Path("a.lif").write_bytes(b"".join(parts) + movie.tobytes())
    image = jrf.read("a.lif", series="scan tile 2")
    assert_array_equal(image, movie[2])
    assert_allclose(image.affine.diagonal(), [0.5, 0.5, 1])


def test_a_vendors_file_names_its_extra(monkeypatch):
    Path("a.nd2").write_bytes(b"\xda\xce\xbe\x0a" + bytes(99))
    with pytest.raises(jrf.InputError, match=r"Cannot read a\.nd2"):
        jrf.read("a.nd2")
    monkeypatch.delitem(sys.modules, "jrf.plugins.formats.nikon")
    monkeypatch.setitem(sys.modules, "nd2", None)
    with pytest.raises(jrf.InputError, match=r'a\.nd2.*pip install "\.\[microscope\]"'):
        jrf.read("a.nd2")


def test_qupaths_annotations_are_moved_and_all_else_stays(scene, command):
    whole = PIL.Image.fromarray(np.uint8(250 * scene[0]))
    whole.save("a.png")
    whole.crop((10, 6, 290, 236)).reduce(2).save("b.png")
    ring, rest = (
        [[20, 20], [90, 20.5], [90, 70], [20, 20]],
        {"name": "Tumör", "coordinates": [1, 2]},
    )
    shapes = {"geometry": {"coordinates": [[ring]]}, "nucleusGeometry": {"coordinates": ring[1]}}
    Path("a.geojson").write_text(json.dumps([{**shapes, "properties": rest}]), "utf-8-sig")
    command("register a.png b.png -o out --transform similarity")
    (found,) = json.loads(command("points out a.geojson -s b.png"))
    wanted = 2 * np.array(ring) + (10, 6)
    assert_allclose(found["geometry"]["coordinates"], [[wanted]], atol=0.2)
    assert_allclose(found["nucleusGeometry"]["coordinates"], wanted[1], atol=0.2)
    assert found["properties"] == rest
    for text in ("{", '{"coordinates": 3}', '{"coordinates": ["x", 1]}', "{}"):
        Path("a.geojson").write_text(text)
        assert "a.geojson" in command("points out a.geojson -s b.png", 2)
