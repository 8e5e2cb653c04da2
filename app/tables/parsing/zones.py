"""Time zones as they follow a time: +02:00, GMT+2, PST, Europe/Paris."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

# Hours east of UTC. Names in wide use for several zones, such as CST, IST, BST and AST, are left for the caller to say.
_UTC_OFFSETS = {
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
_TWO_DIGIT_OFFSET = r"(?:z|utc|gmt)?[-+][01]\d:?(?:[0-5]\d)?"  # +02, -03:30, GMT+0100
_ONE_DIGIT_OFFSET = r"(?:utc|gmt)[-+]\d(?::[0-5]\d)?"  # GMT-5, UTC+5:30
_REGION = "(?:africa|america|asia|atlantic|australia|europe|indian|pacific|etc|us)"
ZONE_OFFSET = f"{_TWO_DIGIT_OFFSET}|{_ONE_DIGIT_OFFSET}"
ZONE_NAME = "|".join(["[a-z]{1,3}t", *(name for name in _UTC_OFFSETS if not name.endswith("T"))])  # CST, UTC
ZONE_PLACE = _REGION + "(?:/[a-z_-]{2,20}){1,2}"  # Europe/Paris


def parse_zone(text: str, zones: str | None = None) -> tzinfo | None:
    """The zone for an offset, a name or a place, or None if it is unknown. The read option `zones` overrides names."""
    if zones:
        text = split_zones(zones).get(text.upper(), text)
    if text.upper() in _UTC_OFFSETS:
        return timezone(timedelta(hours=_UTC_OFFSETS[text.upper()]))
    if re.fullmatch(ZONE_OFFSET, text, re.IGNORECASE):
        hours, *minutes = map(int, re.findall(r"\d\d?", text))
        offset = timedelta(hours=hours, minutes=sum(minutes))
        return timezone(-offset if "-" in text else offset)
    if not re.fullmatch(ZONE_PLACE, text, re.IGNORECASE):
        return None
    try:
        return ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        return None


def split_zones(zones: str) -> dict[str, str]:
    """The zone for each name in an option such as `CST:-06:00,IST:+05:30`.

    A plus may be left out, since a URL makes a space of it.
    """
    pairs = (pair.partition(":") for pair in zones.split(","))
    return {name.strip().upper(): re.sub(r"^(?=\d)", "+", zone.strip()) for name, _, zone in pairs}
