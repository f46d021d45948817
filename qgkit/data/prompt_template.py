"""`model.prompt_template`: the text around a passage, with placeholders for its row's fields."""

from collections.abc import Mapping
from string import Formatter
from typing import Self

import attrs

from qgkit.errors import QgkitError
from qgkit.fields import FieldValue

_BRACE_HINT = "Write a field as {answer}, and a literal brace as {{ or }}."


@attrs.frozen
class PromptTemplate:
    """The default instance is the passage alone."""

    prefix: str = ""  # format strings, whose placeholders are plain names
    suffix: str = ""
    field_names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, template: str) -> Self:
        try:
            segments = list(Formatter().parse(template))
        except ValueError as error:
            raise QgkitError(f"{error}. {_BRACE_HINT}") from None
        parts, names = [""], []
        for literal, name, format_spec, conversion in segments:
            parts[-1] += literal.replace("{", "{{").replace("}", "}}")
            if name is None:
                continue
            name = name.strip()
            if format_spec or conversion or not name.isidentifier():
                raise QgkitError(
                    f"the placeholder that starts with {'{' + name!r} is not a field name. {_BRACE_HINT} "
                    "Write a space in a column's name as _."
                )
            if name.lower() in ("question", "questions", "references"):
                raise QgkitError(f"{{{name}}} is the output, so it cannot be part of the input. Remove it.")
            if name.lower() == "passage":
                parts.append("")
            else:
                parts[-1] += f"{{{name}}}"
                names.append(name)
        if len(parts) != 2:
            raise QgkitError(f"it must contain {{passage}} once, and contains it {len(parts) - 1} times.")
        return cls(parts[0], parts[1], tuple(dict.fromkeys(names)))

    def render_affixes(self, fields: Mapping[str, FieldValue]) -> tuple[str, str]:
        """Return the text before the passage and the text after it. A list is joined with commas."""
        values = {
            name: value if isinstance(value := fields[name], str) else ", ".join(value)
            for name in self.field_names
        }
        return self.prefix.format_map(values), self.suffix.format_map(values)
