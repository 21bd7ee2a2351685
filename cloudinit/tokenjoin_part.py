"""A part handler that makes tokenjoin's two forms of user-data known to cloud-init.

Without it, each of them draws a warning, and "cloud-init status" calls the boot degraded.
"""

import json
from pathlib import Path
from typing import Any, Dict, List

from cloudinit.config import schema


def list_types() -> List[str]:
    """Claim the MIME type. cloud-init calls this before it validates cloud-config."""
    _declare_block()
    return ["text/x-tokenjoin"]


def handle_part(*_part: object) -> None:
    """Leave the part alone: tokenjoin reads it from user-data, and a copy would need erasing."""


def _declare_block() -> None:
    # cloud-init has no way to add a module's schema, short of editing a file that its package owns.
    # This lasts for the running process only.
    original = getattr(schema, "get_schema", None)
    if original is None:
        return

    def get_schema(*args: object, **kwargs: object) -> Dict[str, Any]:
        whole: Dict[str, Any] = original(*args, **kwargs)
        if "runcmd" in whole.get("properties", {}):
            ours = Path(__file__).resolve().with_name("schema-tokenjoin.json")
            whole["properties"].update(json.loads(ours.read_bytes())["properties"])
        return whole

    schema.get_schema = get_schema
