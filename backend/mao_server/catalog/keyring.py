"""The API keys that clients hand over to the personal server. They exist only in memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mao_protocol.providers import normalize_base_url


class Credential(NamedTuple):
    base_url: str  # normalized; the only URL that may receive `api_key`
    api_key: str | None
    variable: str | None  # the client's variable for `api_key`; None if no key is required

    def __repr__(self) -> str:
        return f"Credential({self.base_url!r})"


type Credentials = dict[int, Credential]  # by model id


@dataclass
class Keyring:
    _by_process: dict[str | None, Credentials] = field(default_factory=dict)
    _by_session: dict[int, Credentials] = field(default_factory=dict)
    _latest: Credentials = field(default_factory=dict)

    def store_credentials(self, process_id: str, credentials: Credentials) -> None:
        self._by_process[process_id] = credentials
        self._latest |= {
            model_id: credential
            for model_id, credential in credentials.items()
            if credential.api_key or not credential.variable
        }

    def select_credential(
        self, model_id: int, base_url: str, process_id: str | None, session_id: int
    ) -> Credential | None:
        """Return the credential for `base_url` of the sender, the session or the latest client."""
        base_url = normalize_base_url(base_url)
        for source in (
            self._by_process.get(process_id, {}),
            self._by_session.get(session_id, {}),
            self._latest,
        ):
            matches = {key: value for key, value in source.items() if value.base_url == base_url}
            if credential := matches.get(model_id) or next(iter(matches.values()), None):
                if credential.api_key or not credential.variable:
                    self._by_session[session_id] = {model_id: credential}
                return credential
        return None


KEYRING = Keyring()
