import functools
import hashlib
import http.server
import io
import os
import shutil
import struct
import threading
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from skimage.metrics import structural_similarity

import pyro_tprior as tp
from pyro_tprior.data import omniglot, read
from pyro_tprior.inference.ssim import ssim
from pyro_tprior.networks import ConvDecoder, ConvEncoder


def make_folder(shape, count=24):
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8)
    Path("images/inner").mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"images/inner/{index:02}.png")
    return images


@pytest.mark.parametrize("shape", [(9, 13), (12, 10, 3)])
def test_a_folder_trains_and_answers(shape, cli):
    images = make_folder(shape)
    Path("images/notes.txt").write_text("stray")
    Path("images/._00.png").write_text("macOS")
    with pytest.warns(UserWarning, match="notes.txt"):
        np.testing.assert_array_equal(read("images").values, images.reshape(24, -1))
    assert "conv network" in cli("train", "images", "--epochs", 1, "--out", "run")
    cli("score", "run", "images", "-o", "scores.csv")
    assert pd.read_csv("scores.csv").file.tolist() == [f"inner/{index:02}.png" for index in range(24)]
    cli("encode", "run", "images/inner/03.png", "-o", "one.csv")
    assert pd.read_csv("one.csv").file.tolist() == ["03.png"]
    cli("sample", "run", "-n", 6, "-o", "sheet.png")
    assert Image.open("sheet.png").size == (3 * shape[1] + 4, 2 * shape[0] + 3)
    run = tp.load("run")
    np.testing.assert_allclose(run.reconstruct(images), 255 * run.reconstruct(images / 255), atol=1e-2)


def test_other_encodings_of_the_same_picture():
    images = make_folder((8, 8), 4)
    Image.fromarray(images[1]).convert("RGBA").save("images/inner/01.png")
    Image.fromarray(images[2].astype(np.uint16) * 257).save("images/inner/02.png")
    Image.fromarray(images[3]).convert("P").save("images/inner/03.png")
    np.testing.assert_array_equal(read("images").values, images.reshape(4, -1))


def fit(data, **options):
    return tp.train(data, epochs=1, compile="off", **options)


def test_every_frame_of_a_stack_is_a_row():
    images = make_folder((8, 9), 5)
    first, *rest = map(Image.fromarray, images[2:])
    for name in "02", "03", "04":
        os.remove(f"images/inner/{name}.png")
    first.save("images/stack.tif", save_all=True, append_images=rest)
    data = read("images")
    np.testing.assert_array_equal(data.values, images.reshape(5, -1))
    assert data.table.names == ["file", "frame"] and data.table.columns[1].to_pylist() == [1, 1, 1, 2, 3]


def test_linked_folders_are_read_once():
    images = make_folder((8, 8), 3)
    os.mkdir("all")
    for name, target in ("a", "images"), ("again", "images/inner"), ("loop", "all"), ("up", "."):
        os.symlink(Path(target).resolve(), f"all/{name}")
    np.testing.assert_array_equal(read("all").values, images.reshape(3, -1))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_tag_turns_a_tiff_upright(orientation, compression):
    image = Image.fromarray(np.arange(96, dtype=np.uint8).reshape(8, 12))
    image.save("t.tif", tiffinfo={274: orientation}, compression=compression)
    image.getexif()[274] = orientation
    upright, data = np.asarray(ImageOps.exif_transpose(image)), read("t.tif")
    np.testing.assert_array_equal(data.values.reshape(data.shape), upright)


def test_transparency_never_hides_the_picture():
    alpha = np.random.randint(0, 256, (8, 8), dtype=np.uint8)
    for ink, expected in (0, 255 - alpha), (255, alpha):
        Image.fromarray(np.dstack([np.full_like(alpha, ink)] * 3 + [alpha])).save("t.png")
        np.testing.assert_array_equal(read("t.png").values[0], expected.ravel())


def save_deep_colour_png(pixels, name):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    size = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", size) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def test_every_bit_of_a_deep_image_is_read():
    colour = np.random.randint(0, 2**16, (8, 9, 3), dtype=np.uint16)
    grey, real = colour[..., 0], np.random.randn(8, 9).astype(np.float32)
    save_deep_colour_png(colour, "colour.png")
    Image.fromarray(grey).save("grey.png")
    files = {"colour.png": colour, "grey.png": grey}
    for index, options in enumerate([{}, {"byteorder": ">"}, {"compression": "zlib"}]):
        for kind, pixels in ("colour", colour), ("grey", grey), ("real", real):
            tifffile.imwrite(f"{kind}{index}.tif", pixels, **options)
            files[f"{kind}{index}.tif"] = pixels
    for name, pixels in files.items():
        np.testing.assert_array_equal(read(name).values[0], pixels.ravel(), name)
    tifffile.imwrite("planes.tif", colour.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    with pytest.raises(ValueError, match="cannot be read whole"):
        read("planes.tif")


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_images_train_as_pictures(white):
    images = np.random.randint(0, white, (12, 8, 8), dtype=np.uint16)
    tifffile.imwrite("stack.tif", images)
    run = fit("stack.tif")
    assert (run.config.network, run.config.likelihood, run.schema.scale) == ("conv", "bernoulli", [white])
    np.testing.assert_array_equal(run.impute("stack.tif"), images)
    np.testing.assert_allclose(run.encode(images / white), run.encode("stack.tif"), atol=1e-5)


@pytest.mark.parametrize("trained_on", [np.uint8, np.float32])
def test_a_dark_image_gets_one_answer_in_any_company(trained_on):
    images = np.random.randint(0, 256, (20, 8, 8)).astype(trained_on)
    images[0] = images[0] > 128
    run = fit(images)
    for batch in images[:1], images[:1].astype(np.uint8):
        np.testing.assert_allclose(run.encode(batch), run.encode(images)[:1], atol=1e-5)
    np.testing.assert_allclose(run.encode(images[1:].astype(float)), run.encode(images)[1:], atol=1e-5)
    if trained_on == np.uint8:  # To this model floats run up to 1, so the first row is not dark.
        with pytest.raises(ValueError, match="takes float64 values from 0 to 1"):
            run.encode(images.astype(float))


def test_one_stray_value_does_not_rescale_the_other_rows():
    flags, pictures = np.random.rand(40, 5).round(), np.random.rand(40, 8, 8)
    for data, strays in (flags, [2, 99]), (pictures, [99, 1.0001]):
        run, changed = fit(data), data.copy()
        for stray in strays:
            changed[-1].flat[2] = stray
            with pytest.raises(ValueError, match=rf"row 40, column 3: the value is {stray}"):
                run.reconstruct(changed)
    np.testing.assert_allclose(run.reconstruct(255 * pictures), 255 * run.reconstruct(pictures), rtol=1e-4)
    dark = (pictures[:1] > 0.5).astype(np.uint8)
    np.testing.assert_allclose(run.encode(dark), run.encode(dark / 255), atol=1e-5)


def test_channels_over_time_are_not_pictures():
    smooth = np.random.rand(12, 1, 10) * 0.9 + np.random.rand(12, 16, 10) * 0.05
    for series in np.random.rand(12, 20, 8), smooth:
        config = fit(series).config
        assert (config.network, config.jitter) == ("mlp", 0) and config.scaling != "pixels"
    assert fit(smooth, network="conv").config.scaling == fit(np.random.rand(12, 16, 10)).config.scaling == "pixels"


def test_bad_folders_name_the_file(cli_error):
    make_folder((8, 8), 3)
    Image.new("L", (9, 8)).save("images/wide.png")
    assert "wide.png is 9x8" in cli_error("train", "images")
    Path("images/wide.png").write_bytes(Path("images/inner/00.png").read_bytes()[:60])
    assert "wide.png is not a readable image" in cli_error("train", "images")
    Path("empty").mkdir()
    assert "no images" in cli_error("train", "empty")


@pytest.mark.parametrize("shape", [(1, 1, 1), (28, 28, 1), (105, 105, 1), (7, 130, 3), (33, 17, 3)])
@pytest.mark.parametrize("channels_first", [False, True])
def test_conv_networks_fit_any_size(shape, channels_first):
    x = torch.rand(2, 3, int(np.prod(shape)))
    encoder, decoder = (ConvEncoder((*shape, channels_first), 8, 5), ConvDecoder((*shape, channels_first), 8, 5))
    assert decoder(encoder(x)).shape == x.shape
    torch.testing.assert_close(decoder(encoder(x))[1, 2], decoder(encoder(x[1, 2:]))[0])


@pytest.mark.parametrize("shape, data_range", [((1, 105, 105), 1), ((3, 7, 20), 2)])
def test_ssim_equals_scikit_images(shape, data_range):
    first = (torch.rand(4, *shape) > 0.1).float()
    second = (first + 0.3 * torch.randn_like(first)).clamp(0, 1)
    expected = [
        structural_similarity(a, b, data_range=data_range, channel_axis=0)
        for a, b in zip(first.double().numpy(), second.double().numpy())
    ]
    np.testing.assert_allclose(ssim(first, second, data_range), expected, atol=1e-5)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A small stand-in for Omniglot, on a local web server. Gives its pixels."""
    Path("served").mkdir()
    parts, pixels = [], np.random.default_rng(0).random((2, 3, 105, 105)) > 0.1
    for part, images in zip(omniglot.PARTS, pixels):
        with zipfile.ZipFile(f"served/{part.name}.zip", "w") as archive:
            for index, image in enumerate(images):
                Image.fromarray(image).save(png := io.BytesIO(), "PNG")
                archive.writestr(f"{part.name}/Alphabet/character01/0001_0{index}.png", png.getvalue())
        contents = Path(f"served/{part.name}.zip").read_bytes(), np.packbits(images.reshape(3, -1), axis=1)
        parts.append(omniglot.Part(part.name, 3, *(hashlib.sha256(each).hexdigest() for each in contents)))
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "log_message", lambda *args: None)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(omniglot, "PARTS", parts)
        monkeypatch.setattr(omniglot, "BASE_URL", f"http://127.0.0.1:{web.server_port}/")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield pixels.reshape(2, 3, -1)
        web.shutdown()


def test_omniglot_is_downloaded_once(server):
    for _ in range(2):
        data = read("omniglot")
        np.testing.assert_array_equal([data.values, data.test.values], server)
        shutil.rmtree("served", ignore_errors=True)


def test_a_bad_download_is_not_kept(server):
    Path("served/images_background.zip").write_text("something else")
    with pytest.raises(ValueError, match="wrong SHA-256"):
        read("omniglot")
    assert not list(Path("cache").rglob("*.zip"))


def test_without_omniglot_the_error_says_what_to_put_where(server, cli_error):
    shutil.rmtree("served")
    for options, folder in (([], "cache"), (["--data-dir", "mine"], "mine")):
        line = cli_error("train", "omniglot", *options)
        assert "images_background.zip and images_evaluation.zip" in line and str(Path(folder, "omniglot")) in line


def test_a_users_copy_is_checked_by_content(server):
    for part in omniglot.PARTS:
        shutil.unpack_archive(f"served/{part.name}.zip", "mine/omniglot")
    np.testing.assert_array_equal(read("omniglot", data_dir="mine").values, server[0])
    Image.new("1", (105, 105)).save(next(Path("mine").rglob("*.png")))
    with pytest.raises(ValueError, match="not Omniglot's original"):
        read("omniglot", data_dir="mine")
