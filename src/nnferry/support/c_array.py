"""A file's bytes as C source, for firmware that has no file system."""

from __future__ import annotations

import re
from pathlib import Path

_ALIGNMENT = 16
_BYTES_PER_LINE = 16

_DECLARATIONS = """\
#ifdef __cplusplus
extern "C" {{
#endif

extern const unsigned char {name}_data[];
extern const unsigned int {name}_size;

#ifdef __cplusplus
}}
#endif
"""


def c_identifier(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9]", "_", path.stem)
    return name if name[0].isalpha() else f"model_{name.lstrip('_')}".rstrip("_")


def write_c_array(content: Path, name: str, source: Path, header: Path) -> None:
    """Both compile as C11 and as C++11. The source does not include the header, whose name may be any text."""
    declarations = _DECLARATIONS.format(name=name)
    header.write_text(f"#ifndef {name}_H\n#define {name}_H\n\n{declarations}\n#endif\n")
    with content.open("rb") as given, source.open("w") as out:
        out.write(f"#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n{declarations}\n")
        out.write(f"alignas({_ALIGNMENT}) const unsigned char {name}_data[] = {{\n")
        while line := given.read(_BYTES_PER_LINE):
            out.write(f"  0x{line.hex(',').replace(',', ', 0x')},\n")
        out.write(f"}};\nconst unsigned int {name}_size = {given.tell()};\n")
