"""One module for each file format.

Each has ``read(file, most)``, which is lazy above `most` values if the format allows it. All but
DICOM have ``write(image, file)``, which takes lazy images too.
"""
