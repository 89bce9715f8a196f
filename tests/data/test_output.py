import os

import pytest

from s2sjax import UserError
from s2sjax.data.output import check_apart
from s2sjax.files import as_path, replacing, write_whole
from tests.drafts import abandoned_draft


def test_a_killed_writers_draft_goes_and_a_live_ones_stays(tmp_path):
    out = tmp_path / "out[1]"
    killed, others = abandoned_draft(tmp_path, out.name), abandoned_draft(tmp_path, "other")
    (users := tmp_path / ".out[1].4242.part").write_text("mine")
    with replacing(out) as slow:
        write_whole(out, b"quick")
        slow.write(b"slow")
    assert set(tmp_path.iterdir()) == {out, others, users} and not killed.exists()
    assert out.read_text() == "slow"


def test_a_file_with_the_longest_name_is_written(tmp_path):
    write_whole(path := tmp_path / ("é" * 127), b"text")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("run/config.yaml", True),
        ("run/valid/../tokenizer.model", True),
        ("run/checkpoints/9/weights/_METADATA", True),
        ("link", True),
        ("hub/tokenizer.json", True),
        ("hub/model.safetensors", True),
        ("run/translations.txt", False),
        ("hub/translations.txt", False),
        ("config.yaml", False),
    ],
)
def test_an_output_may_lie_beside_a_model_but_never_replaces_a_part_of_it(tmp_path, name, refused):
    for sign in (
        "config.yaml",
        "run/config.yaml",
        "run/data.json",
        "hub/config.json",
        "hub/model.safetensors",
    ):
        (tmp_path / sign).parent.mkdir(exist_ok=True)
        (tmp_path / sign).touch()
    (tmp_path / "link").symlink_to(tmp_path / "run/data.json")
    if refused:
        with pytest.raises(UserError, match="a part of the model"):
            check_apart(str(tmp_path / name), [])
    else:
        check_apart(str(tmp_path / name), [])


@pytest.mark.parametrize("stream", [0, 1], ids=["< file", ">> file"])
def test_a_redirected_stream_counts_as_its_file(tmp_path, stream):
    (path := tmp_path / "text").touch()
    output, source = (str(path), "-") if stream == 0 else ("-", str(path))
    before = os.dup(stream)
    with path.open("r+") as file, pytest.raises(UserError, match="also an input"):
        os.dup2(file.fileno(), stream)
        try:
            check_apart(output, [source])
        finally:
            os.dup2(before, stream)
            os.close(before)


def test_a_path_on_a_bucket_leaves_the_environment_alone(monkeypatch):
    monkeypatch.delenv("EPATH_USE_TF", raising=False)
    before = dict(os.environ)
    assert str(as_path("gs://bucket/run") / "config.yaml") == "gs://bucket/run/config.yaml"
    assert os.environ == before
