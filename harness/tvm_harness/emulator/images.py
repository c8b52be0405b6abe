"""Extracts the PTX from what a program passes to CUDA: a cubin, a fat binary, or PTX text."""

import re
import struct
from dataclasses import dataclass

_ELF = b"\x7fELF"
# Where nvcc leaves the PTX when it is given -lineinfo.
_PTX_SECTION = ".nv_debug_ptx_txt"
# In .nv.info: the attribute that gives a kernel's symbol, and its number of registers.
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00(.{8})", re.DOTALL)
_SYMBOL_BYTES = 24


class UnreadableImage(Exception):
    pass


@dataclass(frozen=True)
class Image:
    ptx: str
    # The registers that ptxas allocated to each kernel. They limit its block size.
    registers: dict[str, int]


def read_image(content: bytes) -> Image:
    if _ELF not in content:
        return Image(_without_remarks(content), {})
    sections = _sections(content[content.index(_ELF) :])
    if _PTX_SECTION not in sections:
        raise UnreadableImage("this device code holds no PTX; compile it with nvcc -lineinfo")
    registers = {}
    for found in _REGISTER_COUNT.findall(sections.get(".nv.info", b"")):
        symbol, count = struct.unpack("<II", found)
        (name,) = struct.unpack_from("<I", sections[".symtab"], symbol * _SYMBOL_BYTES)
        registers[_text_at(sections[".strtab"], name)] = count
    return Image(_without_remarks(sections[_PTX_SECTION].replace(b"\0", b"\n")), registers)


def _sections(elf: bytes) -> dict[str, bytes]:
    table, size, count, names_at = struct.unpack_from("<Q10xHHH", elf, 40)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * size) for index in range(count)]
    contents = [elf[start : start + length] for _, start, length in headers]
    return {
        _text_at(contents[names_at], name): content
        for (name, _, _), content in zip(headers, contents, strict=True)
    }


def _text_at(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode()


def _without_remarks(ptx: bytes) -> str:
    """Remove the lines that name temporary files, since they differ in every build."""
    return re.sub(r"//.*|^[ \t]*\.(loc|file)\s.*", "", ptx.decode(errors="replace"), flags=re.M)
