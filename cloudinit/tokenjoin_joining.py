"""What the wrapping datasource adds to the platform's own."""

import contextlib
import json
import logging
import pickle
from email.message import Message
from pathlib import Path
from typing import Any, Dict, List, Optional, Union

from cloudinit import sources, util

import tokenjoin_command

LOG = logging.getLogger(__name__)

# SSH keys are installed only after the join, so this is how long a dead server delays logins.
DEFAULT_TIMEOUT = "1m"

_PUBLIC = ("kind", "state", "expires", "files", "details")
_HELD = "tokenjoin_held_in"


class Joining(sources.DataSource):  # type: ignore[misc]  # cloud-init's types are not at hand.
    """Goes ahead of a platform's datasource among the bases of a class."""

    _tokenjoin_results: Optional[Dict[str, Dict[str, Any]]] = None

    def __getstate__(self) -> Dict[str, Any]:
        """Keep the state off the disk until the join has had its turn.

        cloud-init hands the datasource from its local stage to its network stage as a pickle.
        """
        state: Dict[str, Any] = super().__getstate__()
        if self._tokenjoin_results is not None or self.dsmode != sources.DSMODE_NETWORK:
            return state
        # Paths refers back to this object, so it has to stay in the same pickle.
        data = _data(state)
        util.write_file(str(self._held()), pickle.dumps(data), mode=0o600)
        rest = {key: value for key, value in state.items() if key not in data}
        return {**rest, _HELD: str(self._held())}

    def __setstate__(self, state: Dict[str, Any]) -> None:
        """Take back what was held. If a restart has lost it, cloud-init fetches it anew."""
        if _HELD in state:
            try:
                state.update(pickle.loads(Path(state.pop(_HELD)).read_bytes()))
            except FileNotFoundError as error:
                raise sources.DatasourceUnpickleUserDataError from error
        super().__setstate__(state)

    def setup(self, is_new_instance: bool) -> None:
        """Join. cloud-init calls this with the network up, before it stores or reads user-data."""
        super().setup(is_new_instance)
        self._tokenjoin_results = {}
        try:
            # In local mode there is no network yet, and the join is left to tokenjoin.service.
            if self.dsmode != sources.DSMODE_LOCAL:
                self._join()
                self._forget_spent_tokens()
        except Exception:
            # Whatever escaped would end the stage, before it installs the SSH keys.
            LOG.exception("tokenjoin could not be run")
        self.persist_instance_data()
        with contextlib.suppress(FileNotFoundError):
            self._held().unlink()

    def _get_standardized_metadata(self, instance_data: Dict[str, Any]) -> Dict[str, Any]:
        standard: Dict[str, Any] = super()._get_standardized_metadata(instance_data)
        if self._tokenjoin_results:
            standard["tokenjoin"] = self._tokenjoin_results
        return standard

    def _join(self) -> None:
        setting = ("datasource", "Tokenjoin", "timeout")
        timeout = util.get_cfg_by_path(self.sys_cfg, setting, DEFAULT_TIMEOUT)
        vendors = {
            "vendor_data": self.get_vendordata_raw(),
            "vendor_data2": self.get_vendordata2_raw(),
        }
        raw = [
            data
            for name, data in vendors.items()
            if not util.is_false(util.get_cfg_by_path(self.sys_cfg, (name, "enabled"), True))
        ]
        # User-data goes last, so that it can override vendor-data or turn it off.
        raw.append(self.get_userdata_raw())
        outcome = tokenjoin_command.join(map(_encode, filter(None, raw)), [f"--timeout={timeout}"])
        if outcome.failure:
            LOG.warning("%s", outcome.failure)
        self._tokenjoin_results = {
            join["name"]: {key: join[key] for key in _PUBLIC if key in join}
            for join in outcome.joins
            if join["state"] != "no-token"
        }

    def _forget_spent_tokens(self) -> None:
        # Each platform keeps its copies under other names, so all the data goes through.
        before = pickle.dumps(_data(self.__dict__))
        after = tokenjoin_command.redact(before)
        if after != before:
            self.__dict__.update(pickle.loads(after))

    def _held(self) -> Path:
        return Path(self.paths.run_dir, "tokenjoin-held.pkl")


def _data(attributes: Dict[str, Any]) -> Dict[str, Any]:
    kinds = (str, bytes, dict, list, Message)
    return {key: value for key, value in attributes.items() if isinstance(value, kinds)}


def _encode(raw: Union[str, bytes, List[Any]]) -> bytes:
    if isinstance(raw, list):
        raw = "#cloud-config-archive\n" + json.dumps(raw, ensure_ascii=False)
    return raw.encode() if isinstance(raw, str) else raw
