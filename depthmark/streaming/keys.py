"""Makes and reads CURVE keys, with one folder for the engine and one to hand to each client."""

import re
import shutil
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from depthmark.errors import DepthmarkError, error_context

ENGINE, CLIENT, LISTED_CLIENTS = "engine", "client", "clients"


def make_keys(folder: Path, clients: list[str]) -> None:
    """Add clients to `folder`, and the engine's own key if it has none. Nothing is replaced.

    Raises:
        DepthmarkError: A name is unusable or taken, or the folder cannot be written.
    """
    engine = folder / ENGINE
    for name in clients:
        if not re.fullmatch(r"\w[\w.-]*", name) or name.lower() == ENGINE:
            raise DepthmarkError(f"{name!r} cannot name a client: use letters, digits and dashes")
        if (folder / name).exists() or clients.count(name) > 1:
            raise DepthmarkError(
                f"{folder / name}: that client exists, and keys are never replaced"
            )
    with error_context(folder):
        engine.mkdir(0o700, parents=True, exist_ok=True)
        (engine / LISTED_CLIENTS).mkdir(exist_ok=True)
        if not (engine / f"{ENGINE}.key_secret").exists():
            _new_pair(engine, ENGINE)
        for name in clients:
            (folder / name).mkdir(0o700)
            public = _new_pair(folder / name, CLIENT)
            shutil.copy(public, engine / LISTED_CLIENTS / f"{name}.key")
            shutil.copy(engine / f"{ENGINE}.key", folder / name)


def _new_pair(folder: Path, name: str) -> str:
    public, secret = zmq.auth.create_certificates(folder, name)
    Path(secret).chmod(0o600)
    return public


def read_key(path: Path) -> tuple[bytes, bytes]:
    """Return a file's public key, and its secret key or else an empty one.

    Raises:
        DepthmarkError: The file is missing or damaged.
    """
    if not path.is_file():
        raise DepthmarkError(
            f"{path} is missing: of the folders that `depthmark keys` makes, give the engine "
            "`engine`, and a client the one with its name"
        )
    with error_context(path, ValueError, KeyError, TypeError, description="not a CURVE key"):
        public, secret = zmq.auth.load_certificate(path)
        for key in (public, secret or b"") if path.suffix == ".key_secret" else (public,):
            if len(z85.decode(key)) != 32:
                raise ValueError("wrong length")
        return public, secret or b""
