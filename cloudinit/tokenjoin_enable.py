"""Puts the tokenjoin module at the head of this boot's config modules.

A list in cloud.cfg.d would replace the distribution's, and a copy of that list would go stale.
So the list is extended on each boot, in the runtime config, which lasts for that boot only.
"""

import json
from pathlib import Path

from cloudinit import stages

STAGE = "cloud_config_modules"


def main() -> None:
    """Extend the list, unless some stage has the module already."""
    init = stages.Init()
    config = init.cfg
    for stage in ("cloud_init_modules", STAGE, "cloud_final_modules"):
        if any(_name(entry) == "tokenjoin" for entry in config.get(stage) or []):
            return
    modules = ["tokenjoin", *(config.get(STAGE) or [])]
    with Path(init.paths.run_dir, "cloud.cfg").open("a", encoding="utf-8") as runtime:
        runtime.write(f"\n{STAGE}: {json.dumps(modules)}\n")


def _name(entry: object) -> object:
    if isinstance(entry, dict):
        return entry.get("name")
    if isinstance(entry, list) and entry:
        return entry[0]
    return entry


if __name__ == "__main__":
    main()
