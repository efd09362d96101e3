"""The files that a conversion is to write, each with the options that concern its format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnferry.errors import UsageError
from nnferry.formats import ENGINES, TARGETS, profiles, target_format
from nnferry.formats.base import Format
from nnferry.options import ReadOptions, Release, WriteOptions, format_release, parse_releases
from nnferry.support.record import Record

_C_SUFFIXES = (".cc", ".cpp", ".cxx", ".c")
_SHORTEST_CONTEXT = 16


class TargetFile(Record):
    path: Path
    format: Format
    options: WriteOptions


def target_files(target: Any, options: WriteOptions, oldest_runtime: Any) -> list[TargetFile]:
    """A profile or a release must suit one of the files. The others are written as usual."""
    paths = _paths(target)
    formats = list(map(target_format, paths))
    _check_profile(options.profile, formats)
    _check_context(options.context, formats)
    releases = _releases(parse_releases(oldest_runtime), formats)
    return [
        TargetFile(
            path,
            format,
            options._replace(
                profile=options.profile if options.profile in format.profiles else None,
                oldest_runtime=releases.get(format.name),
            ),
        )
        for path, format in zip(paths, formats, strict=True)
    ]


def c_array_files(c_array: Any, files: Sequence[TargetFile]) -> tuple[TargetFile, list[Path]]:
    """The file that is to be written as an array too, and the array's source and header."""
    if not isinstance(c_array, str | os.PathLike) or Path(c_array).suffix.lower() not in _C_SUFFIXES:
        raise UsageError(
            f"the C array's name must end in {', '.join(_C_SUFFIXES[:-1])} or {_C_SUFFIXES[-1]}, unlike {c_array}"
        )
    fitting = [file for file in files if file.format.has_c_array]
    if len(fitting) != 1:
        suffixes = " or ".join(format.suffix for format in TARGETS if format.has_c_array)
        raise UsageError(f"--c-array needs exactly one {suffixes} output")
    return fitting[0], [Path(c_array), Path(c_array).with_suffix(".h")]


def check_quantize_mode(mode: str, files: Sequence[TargetFile]) -> None:
    for file in files:
        if (profile := file.options.profile) and mode not in (modes := file.format.profiles[profile].quantize_modes):
            raise UsageError(
                f"the {profile} profile cannot take {mode} weights; use {', '.join(modes[:-1])} or {modes[-1]}"
            )


def _paths(target: Any) -> list[Path]:
    given = [target] if isinstance(target, str | os.PathLike) else target
    if not isinstance(given, Sequence) or not given or not all(isinstance(item, str | os.PathLike) for item in given):
        raise UsageError(f"the target must be a path or a list of paths, not {target!r}")
    return [Path(item) for item in given]


def _check_profile(profile: str | None, formats: Sequence[Format]) -> None:
    if profile is None:
        return
    if profile not in profiles():
        raise UsageError(f"the profile must be {' or '.join(profiles())}, not {profile!r}")
    if not any(profile in format.profiles for format in formats):
        suffixes = [format.suffix for format in TARGETS if profile in format.profiles]
        raise UsageError(f"the {profile} profile is for {' and '.join(suffixes)} outputs, and there is none")


def check_engines(files: Sequence[TargetFile], holds_language: bool, read: ReadOptions) -> None:
    for file in files:
        if file.format in ENGINES and not holds_language:
            raise UsageError(f"{file.path} is for a language model; the source must be the folder of its checkpoint")
        if file.format in ENGINES and (read.inputs or read.outputs or file.options.io_layout):
            raise UsageError(f"the engine sets the inputs and outputs of {file.path}, so they cannot be chosen")


def _check_context(context: Any, formats: Sequence[Format]) -> None:
    if context is None:
        return
    if not any(format.has_fixed_context for format in formats):
        suffixes = " and ".join(format.suffix for format in ENGINES if format.has_fixed_context)
        raise UsageError(f"--context is for {suffixes} outputs, and there is none")
    if type(context) is not int or context < _SHORTEST_CONTEXT:
        raise UsageError(f"the context is a number of tokens, from {_SHORTEST_CONTEXT}, not {context!r}")


def _releases(wanted: Sequence[Release], formats: Sequence[Format]) -> dict[str, Release]:
    """By format. A release's first number tells whose it is."""
    floors = {format.name: format.oldest_release for format in formats if format.oldest_release}
    found: dict[str, Release] = {}
    for release in wanted:
        name = next((name for name, floor in floors.items() if floor[0] == release[0] and floor <= release), None)
        if name is None:
            known = (
                f"{each.suffix} from {format_release(each.oldest_release)}" for each in TARGETS if each.oldest_release
            )
            raise UsageError(
                f"no output can be written for release {format_release(release)} of its runtime; "
                f"--oldest-runtime is for {' and '.join(known)}"
            )
        found[name] = min(found.get(name, release), release)
    return found
