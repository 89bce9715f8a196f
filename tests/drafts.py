import shutil

from s2sjax.drafts import draft_in


def abandoned_draft(folder, name):
    """What a writer leaves when it is killed: its draft, with no lock held."""
    with draft_in(folder, name) as content:
        content.write_text("half")
        copy = shutil.copytree(content.parent, folder / "copy of a draft")
    return copy.rename(content.parent)
