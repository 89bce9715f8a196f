"""The running copy of s2sjax as a wheel, whether it is a checkout with edits or was installed."""

import base64
import configparser
import contextlib
import hashlib
import io
import re
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_EXTRA = "tpu"


class Code(NamedTuple):
    wheel_name: str
    wheel: bytes
    constraints: str  # the versions in use here, so that a TPU made next week computes as today's does

    @property
    def files(self) -> dict[str, bytes]:
        return {self.wheel_name: self.wheel, "constraints.txt": self.constraints.encode()}


def this_code() -> Code:
    """Zips the package as a wheel, reproducibly. An installed package has no project for a build tool."""
    package = Path(__file__).parents[2]
    version, requirements = _declared(package.parent / "setup.cfg")
    paths = (path.relative_to(package.parent) for path in sorted(package.rglob("*")) if path.is_file())
    files = {
        path.as_posix(): (package.parent / path).read_bytes()
        for path in paths
        if not any(part == "__pycache__" or part.startswith(".") for part in path.parts)
    }
    about = f"s2sjax-{version}.dist-info"
    head = f"Metadata-Version: 2.1\nName: s2sjax\nVersion: {version}\n"
    files[f"{about}/METADATA"] = (head + "".join(f"Requires-Dist: {one}\n" for one in requirements)).encode()
    files[f"{about}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{about}/entry_points.txt"] = b"[console_scripts]\ns2sjax = s2sjax.cli.main:main\n"
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    return Code(f"s2sjax-{version}-py3-none-any.whl", _zipped(files), _pins(requirements))


def _declared(setup: Path) -> tuple[str, list[str]]:
    """Reads the version and the requirements on a TPU: in a checkout from setup.cfg, which is fresher."""
    project = configparser.ConfigParser(interpolation=None)
    project.read(setup, "utf-8")
    if project.get("metadata", "name", fallback="") == "s2sjax":
        lines = project["options"]["install_requires"] + project["options.extras_require"][_EXTRA]
        return project["metadata"]["version"], [line for line in lines.split("\n") if line]
    found = (re.sub(rf'; extra == "{_EXTRA}"$', "", one) for one in metadata.requires("s2sjax") or ())
    return metadata.version("s2sjax"), [one for one in found if "extra ==" not in one]


def _pins(requirements: list[str]) -> str:
    pins = []
    for name in sorted({re.split(r"[^\w.-]", requirement)[0] for requirement in requirements}):
        with contextlib.suppress(metadata.PackageNotFoundError):
            if re.fullmatch(r"[\d.]+", version := metadata.version(name)):  # no index has a private build
                pins.append(f"{name}=={version}\n")
    return "".join(pins)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _zipped(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # with no date
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
