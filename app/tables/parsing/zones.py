"""Time zones as they follow a time: +02:00, GMT+2, PST, Europe/Paris."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

# Hours east of UTC. Names in wide use for several zones, such as CST, IST, BST and AST, are left for the caller to say.
_HOURS = {
    name: hours
    for hours, names in {
        -10: "HST",
        -9: "AKST",
        -8: "PST AKDT",
        -7: "MST PDT",
        -6: "MDT",
        -5: "EST CDT",
        -4: "EDT",
        -3.5: "NST",
        -3: "ADT BRT",
        -2.5: "NDT",
        0: "Z UT UTC GMT WET",
        1: "CET MEZ WEST WAT",
        2: "CEST MESZ EET SAST CAT",
        3: "EEST MSK EAT IDT",
        5: "PKT",
        7: "WIB ICT",
        8: "SGT HKT PHT MYT AWST",
        9: "JST KST",
        9.5: "ACST",
        10: "AEST",
        10.5: "ACDT",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
    }.items()
    for name in names.split()
}
# Patterns to match in any case.
OFFSET = r"(?:z|utc|gmt)?[-+][01]\d:?(?:[0-5]\d)?|(?:utc|gmt)[-+]\d(?::[0-5]\d)?"
NAME = "|".join(["[a-z]{1,3}t", *(name for name in _HOURS if not name.endswith("T"))])
PLACE = r"(?:africa|america|asia|atlantic|australia|europe|indian|pacific|etc|us)(?:/[a-z_-]{2,20}){1,2}"


def read_zone(text: str, zones: str | None = None) -> tzinfo | None:
    """None if it is not known. `zones` is the read option, and has the first word."""
    text = split_zones(zones).get(text.upper(), text) if zones else text
    if text.upper() in _HOURS:
        return timezone(timedelta(hours=_HOURS[text.upper()]))
    if re.fullmatch(OFFSET, text, re.IGNORECASE):
        hours, *minutes = map(int, re.findall(r"\d\d?", text))
        offset = timedelta(hours=hours, minutes=sum(minutes))
        return timezone(-offset if "-" in text else offset)
    try:
        return ZoneInfo(text) if re.fullmatch(PLACE, text, re.IGNORECASE) else None
    except (KeyError, ValueError, OSError):
        return None


def split_zones(zones: str) -> dict[str, str]:
    """`CST:-06:00,IST:+05:30`. The plus may be left out, since a URL makes a space of it."""
    pairs = (pair.partition(":") for pair in zones.split(","))
    return {name.strip().upper(): re.sub(r"^(?=\d)", "+", zone.strip()) for name, _, zone in pairs}
