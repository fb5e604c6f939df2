import numpy as np
import pytest
import skimage.data
import skimage.filters
from PIL import Image

from tutorials import quickstart


def run(monkeypatch, tmp_path, *arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["quickstart.py", *arguments])
    quickstart.main()


def test_it_multiplies_and_blurs_a_photograph(monkeypatch, tmp_path, capsys):
    run(monkeypatch, tmp_path, "--size", "131", "--loops")
    printed = capsys.readouterr().out
    assert "\n".join(printed.splitlines()[:3]).count("GFLOP/s") == 2
    assert printed.index("Saved") < printed.index("def smooth(") < printed.index("def matmul(")
    expected = skimage.filters.gaussian(
        skimage.data.astronaut(), 2.5, truncate=2.4, mode="nearest", preserve_range=True, channel_axis=-1
    )
    assert np.abs(np.asarray(Image.open(tmp_path / "blurred.png")) - expected).max() < 0.501


def test_a_file_that_is_no_picture(monkeypatch, tmp_path, capsys):
    (tmp_path / "notes.png").write_text("no picture")
    with pytest.raises(SystemExit):
        run(monkeypatch, tmp_path, "notes.png")
    assert "cannot read notes.png" in capsys.readouterr().err
