"""maturin's build backend, with the `gpuslice` command beside the module. maturin itself packs only one of the two."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist as build_sdist
from maturin import get_requires_for_build_editable as get_requires_for_build_editable
from maturin import get_requires_for_build_sdist as get_requires_for_build_sdist
from maturin import get_requires_for_build_wheel as get_requires_for_build_wheel

# pyproject.toml names its parent as the wheel's data.
SCRIPTS = Path("target/wheel/scripts")
SCRIPTS.mkdir(parents=True, exist_ok=True)
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_command(config_settings: Any) -> None:
    arguments = maturin.get_maturin_pep517_args(config_settings)
    profile = arguments[arguments.index("--profile") + 1] if "--profile" in arguments else "release"
    if not shutil.which("cargo"):
        raise SystemExit("gpuslice is built with cargo, which was not found; install Rust from https://rustup.rs")
    cargo = ["cargo", "build", "--locked", "--package=gpuslice-cli", f"--profile={profile}"]
    messages = subprocess.check_output([*cargo, "--message-format=json-render-diagnostics"], text=True)
    [command] = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    shutil.copy(command, SCRIPTS)


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    build_command(config_settings)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    build_command(config_settings)
    return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))
