"""Says of each file in some folders, but jars and the largest, whether it holds a token file's password."""

import sys
import zipfile
from contextlib import suppress
from pathlib import Path

token_file, *folders = map(Path, sys.argv[1:])
# In Hadoop's format the kind, with its length, follows the password.
password = token_file.read_bytes().rpartition(b"\x13RM_DELEGATION_TOKEN")[0][-32:]
assert len(password) == 32

for file in (file for folder in folders for file in folder.rglob("*")):
    with suppress(FileNotFoundError):
        if file.is_file() and file.suffix != ".jar" and file.stat().st_size < 1 << 24:
            archive = zipfile.ZipFile(file) if file.suffix == ".zip" else None
            contents = map(archive.read, archive.namelist()) if archive else [file.read_bytes()]
            print("LEAK" if any(password in content for content in contents) else "clean", file)
