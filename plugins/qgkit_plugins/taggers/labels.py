"""Label normalization. Labels are also set names in rules."""

import re
import unicodedata

from qgkit.api import QgkitError


def normalize_label(label: str, location: str) -> str:
    """Convert `Side effect` to `SIDE_EFFECT`. Uppercase names cannot collide with keywords of the rules."""
    unaccented = "".join(
        character
        for character in unicodedata.normalize("NFKD", label)
        if not unicodedata.combining(character)
    )
    name = "_".join(re.findall(r"[^\W_]+", unaccented.upper()))
    if not (name.isascii() and name.isidentifier()):
        raise QgkitError(
            f"{location}: the label '{label}' is not a valid set name. "
            "Use A to Z and digits, with a letter first."
        )
    return name
