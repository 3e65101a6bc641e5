import functools
import hashlib
import http.server
import io
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from skimage.metrics import structural_similarity

import pyro_tprior as tp
from pyro_tprior.answers.ssim import ssim
from pyro_tprior.data import omniglot, read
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
