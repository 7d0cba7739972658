"""Small valid THz and radar inputs."""

import io

import h5py
import numpy as np
from PIL import Image

_DELAY_PS = np.arange(64) / 4
TRACE = np.column_stack([_DELAY_PS, (5 - _DELAY_PS) * np.exp(-((_DELAY_PS - 5) ** 2))]).round(4)
PROFILE = {
    "size": [32, 32],
    "plot": [0, 0, 32, 32],
    "range_km": 50,
    "colours": ["0000f6", "01ff00"],
    "dbz": [0, 35],
}


def _encode_table(header, separator, *columns):
    rows = np.column_stack(columns).tolist()
    return "\r\n".join([header, *(separator.join(map(str, row)) for row in rows), ""]).encode()


def make_thz_texts():
    return [
        _encode_table("Time_abs/ps, Signal 1/nA, Ref/nA", ", ", TRACE, 2 * TRACE[:, 1]),
        _encode_table(
            "# Menlo Systems\r\n# Date: 2022-10-25\r\ntime\tfield\tref", "\t", TRACE, TRACE[:, 1]
        ),
        _encode_table("Frequency (THz);Absorption", ";", _DELAY_PS / 5, 1 + TRACE[:, 1]),
    ]


def make_teraflash_frames():
    frame = make_thz_texts()[0]
    return 2 * (b"%06d%b" % (len(frame), frame))


def _encode_hdf5(datasets, attributes):
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        for name, data in datasets.items():
            file.create_dataset(name, data=data, track_times=False)
        for name, values in attributes.items():
            file.require_group(name).attrs.update(values)
    return content.getvalue()


def make_dotthz_file():
    attributes = {
        "dsDescription": "Sample,Reference",
        "mdDescription": "Thickness (mm)",
        "md1": 1.5,
    }
    return _encode_hdf5({"a/ds1": TRACE, "a/ds2": 2 * TRACE}, {"a": attributes})


def make_odim_file():
    text = np.bytes_
    return _encode_hdf5(
        {"dataset1/data1/data": np.arange(36 * 16).astype(np.uint8).reshape(36, 16)},
        {
            "what": {"object": text("SCAN"), "date": text("20240331"), "time": text("120000")},
            "dataset1/where": {"elangle": 0.5, "rscale": 500.0, "rstart": 0.0},
            "dataset1/data1/what": {"quantity": text("TH"), "gain": 0.5, "nodata": 255.0},
        },
    )


def make_pictures():
    image, files = Image.new("RGB", (32, 32)), []
    image.paste("#01ff00", (4, 4, 20, 12))
    loop = {"save_all": True, "append_images": [image.rotate(90)]}
    for image_format, options in (("PNG", {}), ("PNG", loop), ("GIF", loop), ("JPEG", {})):
        image.save(content := io.BytesIO(), image_format, **options)
        files.append(content.getvalue())
    return files


def make_picture_profile():
    return "".join(f"{key} = {value!r}\n" for key, value in PROFILE.items()).encode()
