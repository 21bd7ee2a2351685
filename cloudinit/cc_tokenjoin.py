"""Tokenjoin: spend the one-time tokens that cloud-config's ``tokenjoin:`` block describes."""

from __future__ import annotations

import json
from typing import Any

from cloudinit.distros import ALL_DISTROS
from cloudinit.settings import PER_ALWAYS

import tokenjoin_command

meta = {
    "id": "cc_tokenjoin",
    "distros": [ALL_DISTROS],
    # A later boot finishes a join that failed, and costs a joined machine no request.
    "frequency": PER_ALWAYS,
    "activate_by_schema_keys": ["tokenjoin"],
}


# cloud-init passes five positional arguments up to 23.1, and four keywords since. It calls a
# handler deprecated if it declares five parameters.
def handle(name: str, cfg: dict[str, Any], *_positional: object, **_keywords: object) -> None:
    """Join, with the block as cloud-init has rendered and merged it."""
    if "tokenjoin" not in cfg:
        return
    document = json.dumps({"tokenjoin": cfg["tokenjoin"]}, ensure_ascii=False, default=_text)
    outcome = tokenjoin_command.join([f"#cloud-config\n{document}\n".encode()])
    if outcome.failure:
        message = f"{name}: {outcome.failure}"
        raise RuntimeError(message)


def _text(value: object) -> str:
    """Give back as text what YAML made into bytes or a date."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
