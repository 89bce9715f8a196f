"""An export's folder appears whole or not at all."""

import pytest

from s2sjax import UserError
from s2sjax.export.folder import _drafting
from tests.drafts import abandoned_draft


@pytest.mark.parametrize("place", [".", "a", "a/out"])
def test_a_killed_exports_draft_goes_wherever_it_was_and_nothing_else_does(tmp_path, place):
    (tmp_path / place).mkdir(parents=True, exist_ok=True)
    abandoned_draft(tmp_path / place, "export")
    (tmp_path / ".s2sjax-export-notes").mkdir()
    with _drafting(tmp_path / "a/out") as draft:
        (draft / "model").touch()
    left = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}
    assert left == {".s2sjax-export-notes", "a", "a/out", "a/out/model"}


def test_of_two_exports_at_once_neither_removes_nor_replaces_the_others_files(tmp_path):
    with pytest.raises(UserError, match="came into use"), _drafting(tmp_path / "out") as slow:
        (slow / "model").write_text("slow")
        with _drafting(tmp_path / "out") as quick:
            (quick / "model").write_text("quick")
        assert (slow / "model").exists()
    assert (tmp_path / "out/model").read_text() == "quick" and len(list(tmp_path.rglob("*"))) == 2
