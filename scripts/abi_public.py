"""Usage: abi_public.py FILE.abi

Leaves in abidw's description of the library only what its public headers show. A struct that is
defined elsewhere becomes opaque, and the types that no exported function then reaches are dropped.

abidw's own ways will not do. --headers-dir goes by a header's name, and src/ has a pool.h too.
A suppression also drops every parameter of such a type, in whichever files happen to see inside it.
"""

import sys
from xml.etree.ElementTree import Element, parse


def make_opaque(abi: Element) -> None:
    for struct in abi.iter("class-decl"):
        if "include/millpond/" not in struct.get("filepath", ""):
            struct[:] = []
            struct.attrib.pop("size-in-bits", None)
            struct.set("is-declaration-only", "yes")


def drop_unreached(abi: Element) -> None:
    types = {each.attrib["id"]: each for each in abi.iter() if "id" in each.attrib}
    exported = [each for each in abi.iter() if "elf-symbol-id" in each.attrib]
    reached, unread = set(exported), list(exported)
    while unread:
        for part in unread.pop().iter():
            named = {types.get(part.get(key, "")) for key in ("type-id", "naming-typedef-id")}
            new = {each for each in named if each is not None} - reached
            reached |= new
            unread += new
    for unit in abi.findall("abi-instr"):
        unit[:] = [each for each in unit if not reached.isdisjoint(each.iter())]
        if len(unit) == 0:
            abi.remove(unit)


def main(path: str) -> None:
    tree = parse(path)
    make_opaque(tree.getroot())
    drop_unreached(tree.getroot())
    for each in tree.iter():
        for key in ("filepath", "line", "column"):
            each.attrib.pop(key, None)
    tree.write(path)


if __name__ == "__main__":
    main(sys.argv[1])
