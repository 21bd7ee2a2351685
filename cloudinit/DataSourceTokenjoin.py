"""Wraps whichever datasource cloud-init picks, so that the machine joins before user-data is used.

It is named in ``datasource_pkg_list``, and serves ``DataSourceTokenjoin.DataSourceNAME`` for every
NAME that cloud-init has. Naming it in ``datasource_list`` instead would switch off ds-identify, and
so the detection of the platform.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import List, Optional

from tokenjoin_joining import Joining

# This makes the module a package, whose members come from the importer below.
__path__: List[str] = []


class _Wrapper(ModuleType):
    """Has a joining subclass of each datasource in one of cloud-init's modules."""

    def get_datasource_list(self, depends: List[str]) -> List[type]:
        platform = sys.modules[_platform(self.__name__)]
        return [getattr(self, base.__name__) for base in platform.get_datasource_list(depends)]

    # Unpickling asks for a class by name, in a process that has listed none.
    def __getattr__(self, name: str) -> type:
        base = None
        if name.startswith("DataSource"):
            base = getattr(sys.modules[_platform(self.__name__)], name)
        if not isinstance(base, type):
            raise AttributeError(name)
        wrapped = type(name, (Joining, base), {"__module__": self.__name__})
        setattr(self, name, wrapped)
        return wrapped


class _Importer:
    def find_spec(self, name: str, *_where: object) -> Optional[ModuleSpec]:
        if name.rpartition(".")[0] != __name__ or not importlib.util.find_spec(_platform(name)):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to import.

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Wrapper(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module(_platform(module.__name__))


def _platform(name: str) -> str:
    return "cloudinit.sources." + name.rpartition(".")[2]


sys.meta_path.append(_Importer())
