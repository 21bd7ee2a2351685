"""Wraps whichever datasource cloud-init picks, so that the machine joins before user-data is used.

It is named in ``datasource_pkg_list``, and serves ``DataSourceTokenjoin.DataSourceNAME`` for every
NAME that cloud-init has. Naming it in ``datasource_list`` instead would switch off ds-identify, and
so the detection of the platform.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from tokenjoin_joining import Joining

if TYPE_CHECKING:
    from types import ModuleType

# This makes the module a package, whose members come from the importer below.
__path__: list[str] = []


class _Importer:
    def find_spec(self, name: str, *_where: object) -> ModuleSpec | None:
        if name.rpartition(".")[0] != __name__ or not importlib.util.find_spec(_platform(name)):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to import.

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        platform = importlib.import_module(_platform(module.__name__))
        members = vars(module)

        # Unpickling asks for a class by name, in a process that has listed none.
        def wrapped(name: str) -> type:
            if name not in members:
                base = getattr(platform, name) if name.startswith("DataSource") else None
                if not isinstance(base, type):
                    raise AttributeError(name)
                members[name] = type(name, (Joining, base), {"__module__": module.__name__})
            found: type = members[name]
            return found

        def get_datasource_list(depends: list[str]) -> list[type]:
            return [wrapped(base.__name__) for base in platform.get_datasource_list(depends)]

        members.update(__getattr__=wrapped, get_datasource_list=get_datasource_list)


def _platform(name: str) -> str:
    return "cloudinit.sources." + name.rpartition(".")[2]


sys.meta_path.append(_Importer())
