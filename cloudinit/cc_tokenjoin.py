"""Tokenjoin: spend the one-time tokens that cloud-config's ``tokenjoin:`` block describes."""

from typing import Any, Dict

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
def handle(name: str, cfg: Dict[str, Any], *_positional: object, **_keywords: object) -> None:
    """Join, and fail the stage if that fails.

    The binary reads the block from user-data itself. In cfg, cloud-init's YAML has already turned
    a mode of 0644 into 420, and the unit would not see the same settings.
    """
    if "tokenjoin" not in cfg:
        return
    failure = tokenjoin_command.join().failure
    if failure:
        message = f"{name}: {failure}"
        raise RuntimeError(message)
