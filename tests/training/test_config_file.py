import pytest

from s2sjax import UserError
from s2sjax.training.config_file import read_config_file


@pytest.mark.parametrize(
    ("line", "cause"),
    [("  steps:\xa05", "no-break"), ("\xa0\xa0steps: 5", "no-break"), ("\tsteps: 5", "not tabs")],
)
def test_white_space_that_cannot_be_seen_is_named_with_its_line(tmp_path, line, cause):
    (tmp_path / "a.yaml").write_text(f"decode: {{prefix: 'a:\xa0'}}\ntrain:\n{line}\n  seed: 1\n", "utf-8")
    with pytest.raises(UserError, match=f"line 3: .*{cause}"):
        read_config_file(str(tmp_path / "a.yaml"))
