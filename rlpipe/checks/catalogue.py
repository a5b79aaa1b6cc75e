"""Lists the installed plugins, for `rlpipe plugins list`."""

import json
import textwrap
from collections.abc import Iterator

from rlpipe import plugins
from rlpipe.config import components


def catalogue() -> Iterator[str]:
    for kind in filter(plugins.registered, plugins.KINDS):
        yield f"{kind.capitalize()}s"
        for name in plugins.registered(kind):
            try:
                summary, options = _describe(kind, name)
            except Exception as error:  # a stranger's plugin can fail in any way, and must not hide the others
                summary, options = "BROKEN", str(error).splitlines()
            yield f"  {name:<21} {summary}"
            yield from (f"{'':<26}{line}" for line in options)
        yield ""


def _describe(kind: str, name: str) -> tuple[str, list[str]]:
    plugin = plugins.find(kind, name)
    options = [
        f"{option}={'(required)' if field.is_required() else _as_yaml(field.default)}"
        for option, field in components.options_model(kind, plugin).model_fields.items()
    ]
    lines = textwrap.wrap("  ".join(options), 90, break_on_hyphens=False)
    return (plugin.__doc__ or "").strip().partition("\n")[0], lines


def _as_yaml(value: object) -> str:
    return json.dumps(value, default=lambda other: getattr(other, "type", repr(other)), separators=(",", ":")).replace(
        '"', ""
    )
