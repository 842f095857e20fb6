"""DICOM, NIfTI and their relatives, against SimpleITK and NiBabel."""

import gzip
import shutil
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from nibabel import Nifti1Image
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

import jrf
from jrf.experiments import landscape

pytestmark = pytest.mark.usefixtures("here")
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
LPS = np.diag([-1.0, -1, 1, 1])
# Those that SimpleITK reads and jrf refuses, with a word of the cause.
REFUSED = {"badVR.dcm": "number of frames"}
# SimpleITK shuffles the bytes of these. Each has a twin in another packing, and a factor from that.
TWINS = {
    "rtdose_expb.dcm": ("rtdose.dcm", 1),
    "SC_rgb_rle_16bit.dcm": ("SC_rgb_rle.dcm", 0x101),
    "SC_rgb_rle_32bit.dcm": ("SC_rgb_rle.dcm", 0x1010101),
    "SC_rgb_rle_16bit_2frame.dcm": ("SC_rgb_rle_2frame.dcm", 0x101),
    "SC_rgb_rle_32bit_2frame.dcm": ("SC_rgb_rle_2frame.dcm", 0x1010101),
}


def rigid(degrees, shift):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(turn, shift)


GRID, MOTION = (
    rigid([8, 0, -12], [-60, -70, -50]) @ np.diag([3, 3.2, 4, 1]),
    rigid([3, -2, 4], [4, -5, 3]),
)


@pytest.fixture(scope="module")
def head():
    return np.pad(np.int16(1000 * landscape((36, 40, 24))[0]), 6)


def seen_on(voxels, grid, shape=None):
    return ndimage.affine_transform(
        voxels, np.linalg.solve(GRID, grid), output_shape=shape, order=1
    )


def likeness(image, head, sitk):
    """Of an ITK image to the head, in the same places in the patient."""
    nibabel.save(Nifti1Image(head, GRID), "truth.nii")
    there = sitk.Resample(image, sitk.ReadImage("truth.nii"), outputPixelType=sitk.sitkFloat32)
    return np.corrcoef(sitk.GetArrayFromImage(there).T.ravel(), head.ravel())[0, 1]


def write_series(folder, voxels, affine, name="CT", **tags):
    Path(folder).mkdir(parents=True, exist_ok=True)
    grid, series = LPS @ affine, uid.generate_uid(entropy_srcs=[name])
    sizes = np.linalg.norm(grid[:3, :3], axis=0)
    for index, pixels in enumerate(voxels.T):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(np.ascontiguousarray(pixels.clip(0), "u2"), "MONOCHROME2", 12)
        dataset.update({"Modality": "CT", "SeriesInstanceUID": series, "SeriesDescription": name})
        dataset.update({"SOPClassUID": uid.CTImageStorage, "RescaleIntercept": -1024, **tags})
        dataset.RescaleSlope, dataset.PixelSpacing = 1, sizes[[1, 0]].round(6).tolist()
        dataset.ImageOrientationPatient = (grid[:3, :3] / sizes).T[:2].ravel().round(8).tolist()
        dataset.ImagePositionPatient = (grid @ [0, 0, index, 1])[:3].round(5).tolist()
        dataset.save_as(Path(folder, dataset.SOPInstanceUID), enforce_file_format=True)


@pytest.mark.parametrize("name", sorted(each.name for each in SAMPLES.glob("*.dcm")))
def test_a_sample_is_read_as_itk_reads_it_or_refused_with_its_cause(name, sitk):
    twin, factor = TWINS.get(name, (name, 1))
    try:
        wanted = sitk.GetArrayFromImage(sitk.ReadImage(SAMPLES / twin, imageIO="GDCMImageIO"))
        wanted = float(factor) * wanted
    except RuntimeError:
        wanted = None
    try:
        with warnings.catch_warnings(action="ignore"):
            found = np.asarray(jrf.read(SAMPLES / name), float)
    except jrf.InputError as error:
        message = str(error)
    else:
        assert wanted is None or np.abs(found.squeeze() - wanted.squeeze()).max() <= 3
        return
    assert name in message
    assert wanted is None or REFUSED[name] in message


def test_a_radiograph_is_as_a_viewer_shows_it(head):
    dataset, shown = pydicom.Dataset(), head[:, :, 15].astype("u2")
    dataset.set_pixel_data(4095 - shown, "MONOCHROME1", 12)
    dataset.SOPClassUID, dataset.ImagerPixelSpacing = uid.SecondaryCaptureImageStorage, [0.1, 0.2]
    dataset.save_as("x", enforce_file_format=True)
    assert_array_equal(jrf.read("x"), shown)
    assert_allclose(jrf.read("x").affine.diagonal(), [100, 200, 1])


def test_an_enhanced_file_is_the_volume_that_its_slices_are(head):
    write_series("ct", head, GRID)
    slices = sorted(
        map(pydicom.dcmread, Path("ct").iterdir()), key=lambda x: -x.ImagePositionPatient[2]
    )
    whole, names = (
        pydicom.Dataset(),
        {
            "PlanePositionSequence": ["ImagePositionPatient"],
            "PlaneOrientationSequence": ["ImageOrientationPatient"],
            "PixelMeasuresSequence": ["PixelSpacing"],
            "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
        },
    )
    whole.set_pixel_data(np.stack([each.pixel_array for each in slices]), "MONOCHROME2", 12)
    whole.SOPClassUID = uid.EnhancedCTImageStorage
    whole.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in slices]
    for group, each in zip(whole.PerFrameFunctionalGroupsSequence, slices, strict=True):
        for sequence, keys in names.items():
            setattr(group, sequence, [pydicom.Dataset({each[k].tag: each[k] for k in keys})])
    whole.save_as("whole.dcm", enforce_file_format=True)
    image = jrf.read("whole.dcm")
    assert_array_equal(image.pixels.T, head.clip(0) - 1024)
    assert_allclose(image.affine[:, [2, 1, 0, 3]], GRID, atol=1e-4)


def test_a_tilted_ct_gives_a_grid_that_itk_reads(head, sitk, command):
    tilted = GRID @ nibabel.affines.from_matvec([[1, 0, 0], [0, 1, 0.3], [0, 0, 1]], [0, -5, 0])
    write_series("ct", seen_on(head, tilted), tilted)
    nibabel.save(Nifti1Image(seen_on(head, MOTION @ GRID), GRID), "b.nii")
    command("register ct b.nii -o out --no-fuse")
    assert likeness(sitk.ReadImage("out/aligned/b.nii"), head, sitk) > 0.97
    ct = sitk.ReadImage("out/aligned/ct.nii.gz")
    assert likeness(ct + 1024, head, sitk) > 0.97
    assert sitk.GetArrayFromImage(ct)[0, -1, 0] == -1024
    assert jrf.load("out").grid.shape == ct.GetSize()


def test_a_discs_volume_is_found_and_of_two_one_is_picked(head, command):
    write_series("disc/DICOM/ST0/SE1", head, GRID, "Head native")
    write_series("disc/DICOM/ST0/SE1", head[:, :, :1], MOTION @ GRID, "Head native")  # its scout
    write_series("disc/DICOM/ST0/SE0", head[:, :, :3], GRID, "Localizer")
    shutil.copytree("disc/DICOM/ST0/SE1", "disc/backup")
    Path("disc/README.TXT").write_text("Start the viewer.")
    assert_array_equal(jrf.read("disc"), head.clip(0) - 1024)
    write_series(
        "disc/DICOM/ST0/SE2", seen_on(head, MOTION @ GRID), GRID, "Contrast", SeriesNumber=2
    )
    with pytest.raises(jrf.InputError, match=r"2 series: #0 Head native, #1 Contrast.*disc#0"):
        jrf.read("disc")
    command("register disc#0 disc#Contrast -o out --no-fuse")
    assert sorted(x.name for x in Path("out/aligned").iterdir()) == [
        "disc-0.nii.gz",
        "disc-1.nii.gz",
    ]


def test_repeated_slices_are_time_points(head):
    for time in (2, 1):
        write_series("ct", head * time, GRID, InstanceNumber=time)
    assert_array_equal(jrf.read_frames("ct")[1], 2 * head.clip(0) - 1024)


@pytest.mark.parametrize("codes", [(2, 1), (1, 1), (4, 2), (0, 1), (2, 0), (0, 0)])
def test_the_exported_transform_and_the_outputs_suit_itk_whatever_the_forms(
    head, sitk, command, codes
):
    for name, voxels, gap in (("a", head, 9), ("b", seen_on(head, MOTION @ GRID), -6)):
        scan = Nifti1Image(voxels, None)
        scan.header.set_qform(rigid([0, 0, gap], [gap, 3, 6]) @ GRID, codes[1])
        scan.header.set_sform(GRID, codes[0])
        nibabel.save(scan, f"{name}.nii")
    said = command("register a.nii b.nii -o out --export --no-fuse")
    assert ("sform and qform disagree" in said) == all(codes)
    fixed, aligned = sitk.ReadImage("a.nii"), sitk.ReadImage("out/aligned/b.nii")
    moved = sitk.Resample(
        sitk.ReadImage("b.nii"), fixed, sitk.ReadTransform("out/transforms/1.tfm")
    )
    for image in (moved, sitk.Resample(aligned, fixed)):
        assert np.corrcoef(sitk.GetArrayFromImage(image).T.ravel(), head.ravel())[0, 1] > 0.97
    header = nibabel.load("out/aligned/b.nii").header
    assert (header["sform_code"], header["qform_code"]) == codes


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
@pytest.mark.parametrize("axis", range(3))
def test_a_single_slice_keeps_its_place_in_the_patient(head, command, sitk, axis, suffix):
    first = Nifti1Image(head, GRID).slicer[(slice(None),) * axis + (slice(20, 21),)]
    rolled = np.roll(first.dataobj, 2, (axis + 1) % 3)
    second = Nifti1Image(rolled, first.affine).slicer[
        (slice(None),) * ((axis + 2) % 3) + (np.s_[::-1],)
    ]
    for name, scan in (("a", first), ("b", second)):
        nibabel.save(scan, f"{name}.nii")
        sitk.WriteImage(sitk.ReadImage(f"{name}.nii"), name + suffix)
    command(f"register a{suffix} b{suffix} -o out --transform translation")
    sitk.WriteImage(sitk.ReadImage(f"out/aligned/b{suffix}"), "found.nii")
    found = nibabel.load("found.nii")
    assert_allclose(found.affine, first.affine, atol=1e-3)
    assert np.abs(found.get_fdata().reshape(first.shape) - first.get_fdata()).mean() < 5


def test_units_vectors_and_scaled_air_are_kept(head, command):
    first = Nifti1Image(head, np.diag([1e-3, 1e-3, 1e-3, 1]) @ GRID)
    first.header.set_xyzt_units("meter")
    ct = Nifti1Image(np.uint16(seen_on(head, MOTION @ GRID).clip(0)), GRID).slicer[:, :, 10:]
    ct.header.set_slope_inter(1, -1024)
    field = Nifti1Image(ct.get_fdata()[..., None, None] * [1, 2, 2], ct.affine)
    field.header.set_intent("displacement vector")
    for name, scan in (("a.nii", first), ("b.nii", ct), ("c.nii", field)):
        nibabel.save(scan, name)
    command("register a.nii b.nii -o out --no-fuse")
    command("apply out c.nii -s b.nii -o d.nii")
    aligned, moved = nibabel.load("out/aligned/b.nii"), nibabel.load("d.nii")
    assert (aligned.header.get_xyzt_units()[0], aligned.get_data_dtype()) == ("meter", "u2")
    assert_allclose(aligned.affine, first.affine, atol=1e-7)
    assert_allclose(aligned.get_fdata()[:, :, :4], -1024, atol=0.1)
    assert (moved.shape, moved.header.get_intent()[0]) == (
        (*head.shape, 1, 3),
        "displacement vector",
    )


@pytest.mark.parametrize("name", ["a.nii", "scan", "a.hdr", "a.img", "two.nii.gz"])
def test_nifti_is_read_in_any_packing(head, name):
    if name in ("a.nii", "scan"):
        Path(name).write_bytes(gzip.compress(Nifti1Image(head, GRID).to_bytes()))
    else:
        nibabel.save(
            (nibabel.Nifti2Image if "two" in name else nibabel.Nifti1Pair)(head, GRID), name
        )
    jrf.write(jrf.read(name), "b.nii")
    assert_array_equal(nibabel.load("b.nii").dataobj, head)
    assert_allclose(nibabel.load("b.nii").affine, GRID, atol=1e-4)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mgz", "a.nii.gz"])
def test_a_scan_that_is_cut_short_is_refused(head, sitk, name, compressed):
    nibabel.save(Nifti1Image(head, GRID), name if "gz" in name else "a.nii")
    if "gz" not in name:
        sitk.WriteImage(sitk.ReadImage("a.nii"), name, compressed)
    assert_allclose(jrf.read(name).affine, GRID, atol=1e-4)
    Path(name).write_bytes(Path(name).read_bytes()[:-2000])
    with pytest.raises(jrf.InputError, match=f"Cannot read {name}"):
        jrf.read(name)
