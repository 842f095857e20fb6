"""Geometry and metadata in files, checked through the libraries of those who made the formats."""

import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL.TiffImagePlugin import IFDRational
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

import jrf
from jrf.experiments import landscape
from jrf.geometry import lattice

OBLIQUE = np.eye(4)
OBLIQUE[:3] = np.c_[
    Rotation.from_euler("xyz", [10, -20, 5], True).as_matrix() * [1, 1.2, 2], [9, -8, 7]
]
OFF = np.eye(4)
OFF[:3] = np.c_[Rotation.from_euler("xyz", [3, -2, 4], True).as_matrix(), [2, -3, 1]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def volumes():
    return [(1000 * each).astype(np.int16) for each in landscape((56, 50, 40))[:2]]


@pytest.fixture
def scans(volumes):
    """The second has other axes, scaled values, and a header that is off."""
    nibabel.save(nibabel.Nifti1Image(volumes[0], OBLIQUE), "a.nii.gz")
    swap = np.array([[0, -1, 0, 55], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    second = nibabel.Nifti1Image(volumes[1][::-1].swapaxes(0, 1), OFF @ OBLIQUE @ swap)
    second.header.set_slope_inter(0.5, -20)
    second.header["descrip"] = b"kept"
    nibabel.save(second, "b.nii")
    return jrf.register(["a.nii.gz", "b.nii"])


def test_nifti_is_registered_in_its_world_and_keeps_its_header(scans, volumes):
    assert_allclose(scans.transforms[1].matrix, OFF, atol=0.1)
    scans.save("out")
    written = nibabel.load("out/aligned/b.nii")
    assert (written.header["descrip"], written.get_data_dtype()) == (b"kept", np.int16)
    assert_allclose(written.affine, OBLIQUE, atol=1e-5)
    assert np.abs(written.get_fdata() - (0.5 * volumes[1] - 20))[2:-2, 2:-2, 2:-2].mean() < 2
    assert_allclose(nibabel.load("out/fused.nii.gz").affine, OBLIQUE, atol=1e-5)


def test_header_only_leaves_the_voxels(scans):
    scans.save("out", header_only=True, fuse=False)
    old, new = nibabel.load("b.nii"), nibabel.load("out/aligned/b.nii")
    assert_array_equal(new.get_fdata(), old.get_fdata())
    assert_allclose(OFF @ new.affine, old.affine, atol=0.1)
    assert_allclose(new.get_qform(), new.get_sform(), atol=1e-3)


def test_itk_resamples_a_scan_as_jrf_does(scans, sitk):
    scans.save("out", export=True)
    fixed, moving = sitk.ReadImage("a.nii.gz"), sitk.ReadImage("b.nii", sitk.sitkFloat32)
    moved = sitk.Resample(moving, fixed, sitk.ReadTransform("out/transforms/1.tfm"))
    ours = scans.apply("b.nii", source=1, interpolation="linear").pixels
    assert_allclose(
        sitk.GetArrayFromImage(moved).T[1:-1, 1:-1, 1:-1], ours[1:-1, 1:-1, 1:-1], atol=0.05
    )


def test_itk_and_the_plain_matrix_move_a_picture_as_jrf_does(trial, sitk):
    result = jrf.register(trial.images[:2], transform="affine")
    result.save("out", export=True)
    fixed, moving = map(sitk.GetImageFromArray, trial.images[:2])
    moved = sitk.Resample(moving, fixed, sitk.ReadTransform("out/transforms/1.tfm"))
    ours = result.apply(trial.images[1], source=1, interpolation="linear").pixels
    assert_allclose(sitk.GetArrayFromImage(moved)[30:-30, 30:-30], ours[30:-30, 30:-30], atol=1e-4)
    points, matrix = lattice(ours.shape), np.loadtxt("out/transforms/1.txt")
    assert_allclose(jrf.MatrixMap(matrix)(points), result.map_points(points, source=0, target=1))


def write_series(folder, volume, skip=None):
    folder.mkdir()
    series, turn = generate_uid(), Rotation.from_euler("xz", [15, 30], True).as_matrix()
    for index in set(range(len(volume))) - {skip}:
        d = Dataset()
        d.file_meta = FileMetaDataset()
        d.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        d.SOPClassUID, d.SOPInstanceUID, d.SeriesInstanceUID = (
            CTImageStorage,
            generate_uid(),
            series,
        )
        d.Modality, d.PixelSpacing, d.RescaleSlope, d.RescaleIntercept = "CT", [0.7, 0.9], 1, -1024
        d.ImageOrientationPatient = turn.T[:2].ravel().round(8).tolist()
        d.ImagePositionPatient = (np.array([5, 6, 7]) + 2.5 * index * turn[:, 2]).round(6).tolist()
        d.set_pixel_data(volume[index].astype("u2"), "MONOCHROME2", 16)
        d.save_as(folder / f"IM{index * 7 % 11}", enforce_file_format=True)
    (folder / "notes.txt").write_text("not an image")


def test_a_dicom_series_lies_where_itk_puts_it(tmp_path, volumes, sitk):
    write_series(tmp_path / "ct", volumes[0][:11])
    ours, theirs = (
        jrf.read("ct"),
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("ct")),
    )
    assert_array_equal(ours.pixels.T, sitk.GetArrayFromImage(theirs))
    place = jrf.MatrixMap(ours.affine)([3, 20, 9]) * [-1, -1, 1]
    assert_allclose(place, theirs.TransformIndexToPhysicalPoint((3, 20, 9)), atol=1e-4)


def test_a_missing_slice_is_refused(tmp_path, volumes):
    write_series(tmp_path / "ct", volumes[0][:11], skip=4)
    with pytest.raises(jrf.InputError, match=r"ct.*uneven, from 2\.5 to 5 mm"):
        jrf.read("ct")


def write_map(name, pixels, size, east=0, crs="EPSG:32633"):
    place = rasterio.Affine(size, 0, 500_000 + east, 0, -size, 5_200_000)
    options = {"driver": "GTiff", "nodata": -9999}
    if name.endswith("jp2"):
        options = {"driver": "JP2OpenJPEG", "REVERSIBLE": "YES", "QUALITY": 100}
    height, width = pixels.shape
    with rasterio.open(
        name,
        "w",
        height=height,
        width=width,
        count=1,
        dtype="int16",
        crs=crs,
        transform=place,
        **options,
    ) as out:
        out.write(pixels.astype("i2"), 1)
        out.descriptions = ("near infrared",)


@pytest.mark.parametrize("name", ["b.tif", "b.jp2"])
def test_maps_keep_their_place_and_no_data(scene, name):
    write_map("a.tif", 9000 * scene[0], 30)
    write_map(name, 9000 * scene[1].reshape(120, 2, 150, 2).mean((1, 3)), 60, east=100)
    result = jrf.register(["a.tif", name], frame="union")
    assert_allclose(
        result.transforms[1]([504_000, 5_196_000]), [504_100, 5_196_000], atol=3, rtol=0
    )
    result.save("out")
    with rasterio.open(f"out/aligned/{name}") as out, rasterio.open("out/fused.tif") as fused:
        assert (out.crs, out.res, out.dtypes) == ("EPSG:32633", (30, 30), ("int16",))
        assert out.transform == fused.transform
        if name == "b.tif":  # JPEG 2000 has no place for these
            assert (out.nodata, out.descriptions) == (-9999, ("near infrared",))
        row, column = out.index(504_015, 5_195_995)
        assert out.read(1)[row, column] == result.aligned[1].pixels[row, column]
        assert_allclose(result.map_points([133, 133], source=0), [row, column])


def test_header_only_moves_a_map(scene):
    write_map("a.tif", 9000 * scene[0], 30)
    write_map("b.tif", 9000 * scene[1], 30, east=100)
    jrf.register(["a.tif", "b.tif"]).save("out", header_only=True)
    with rasterio.open("out/aligned/b.tif") as new, rasterio.open("b.tif") as old:
        assert_array_equal(new.read(), old.read())
        assert_allclose(new.xy(0, 0), (500_015, 5_199_985), atol=2, rtol=0)


def test_a_plain_picture_registers_onto_a_map(trial):
    write_map("a.tif", 9000 * trial.images[0], 30)
    result = jrf.register(["a.tif", *trial.images[1:]], transform="rigid")
    assert trial.apd(result.map_points) < 0.08


def test_a_map_and_a_scan_are_refused_by_name(scene):
    write_map("a.tif", scene[0], 30)
    with pytest.raises(jrf.InputError, match=r"images\[1\].*RAS.*a\.tif.*EPSG:32633"):
        jrf.register(["a.tif", jrf.Image(scene[1], space="RAS")])


def test_a_missing_extra_gives_its_command(scene, monkeypatch):
    write_map("a.tif", scene[0], 30)
    for name in [each for each in sys.modules if each.startswith("jrf.plugins.formats.geo")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(jrf.InputError, match=r'a\.tif.*pip install "\.\[geo\]"'):
        jrf.read("a.tif")


def test_ome_spacing_and_channel_names_are_kept(rng):
    notes = {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, "PhysicalSizeZ": 2}
    notes |= {f"PhysicalSize{a}{u}": v for a in "XY" for u, v in (("", 250), ("Unit", "nm"))}
    tifffile.imwrite("a.ome.tif", rng.integers(0, 999, (9, 2, 20, 30), "u2"), metadata=notes)
    image = jrf.read("a.ome.tif")
    assert (image.shape, image.affine.diagonal().tolist()) == ((9, 20, 30), [2, 0.25, 0.25, 1])
    jrf.write(image, "b.ome.tif")
    with tifffile.TiffFile("b.ome.tif") as tiff:
        assert_array_equal(tiff.asarray(), image)
        assert all(part in tiff.ome_metadata for part in ('Name="GFP"', 'PhysicalSizeX="0.25"'))


@pytest.mark.parametrize("name", ["a.tif", "a.jpg", "a.png"])
def test_exif_gps_and_xmp_are_kept(trial, name):
    exif, xmp = PIL.Image.Exif(), b"<x:xmpmeta>band</x:xmpmeta>"
    exif[271], exif[700] = "Maker", xmp
    exif[34665] = {33434: IFDRational(81, 80_000), 36867: "2020:01:02 03:04:05"}
    exif[34853] = {1: "N", 2: (IFDRational(36), IFDRational(34), IFDRational(338_934, 10_000))}
    PIL.Image.fromarray(np.uint8(250 * trial.images[1])).save(name, exif=exif.tobytes(), xmp=xmp)
    jrf.register([trial.images[0], name]).save("out", fuse=False, report=False)
    with PIL.Image.open(f"out/aligned/{name}") as picture:
        found = picture.getexif()
        assert (found[271], found[700]) == ("Maker", xmp)
        assert (found.get_ifd(34665), found.get_ifd(34853)) == (exif[34665], exif[34853])


def test_a_nifti_header_that_claims_too_much_is_refused(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 1000))
    header["vox_offset"] = 352
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(jrf.InputError, match=r"a\.nii.*shorter than its header"):
        jrf.read("a.nii")
