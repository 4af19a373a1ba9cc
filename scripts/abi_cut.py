"""Usage: abi_cut.py BASELINE.abi TODAY.abi

Takes out of TODAY.abi the fields that were added to the end of a struct that begins with
struct_size, so that abidiff can judge the rest. Its own rule for this, has_data_member_inserted_at,
also excuses a field added in the middle.
"""

import sys
from xml.etree.ElementTree import Element, parse


def fields(struct: Element) -> dict[str, Element]:
    return {member[0].attrib["name"]: member for member in struct.iterfind("data-member")}


def growing_structs(abi: Element) -> list[Element]:
    return [struct for struct in abi.iter("class-decl") if "struct_size" in fields(struct)]


def cut(struct: Element, old: Element) -> None:
    old_size = old.attrib["size-in-bits"]
    for name, member in fields(struct).items():
        if name not in fields(old) and int(member.attrib["layout-offset-in-bits"]) >= int(old_size):
            struct.remove(member)
            struct.set("size-in-bits", old_size)


def main(baseline_path: str, today_path: str) -> None:
    baseline = {each.get("name"): each for each in growing_structs(parse(baseline_path).getroot())}
    today = parse(today_path)
    for struct in growing_structs(today.getroot()):
        if struct.get("name") in baseline:
            cut(struct, baseline[struct.get("name")])
    today.write(today_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
