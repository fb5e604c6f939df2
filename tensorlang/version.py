"""The release's number, and a digest that changes with any edit to the compiler."""

import hashlib
import os

__version__ = "0.1.0"


def source_digest() -> str:
    digest, root = hashlib.sha256(__version__.encode()), os.path.dirname(__file__)
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for path in sorted(os.path.join(folder, name) for name in names if name.endswith((".py", ".ll"))):
            try:
                with open(path, "rb", buffering=0) as file:
                    digest.update(os.fsencode(path[len(root) :]) + b"\0" + file.read() + b"\0")
            except FileNotFoundError:  # such as an editor's lock, which is a link to nothing
                continue
    return digest.hexdigest()


SOURCE_DIGEST = source_digest()  # the package imports this first, so no module is older than the digest
