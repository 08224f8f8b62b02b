"""Makes a process import poolmgr from its domain's copy of the code, and then starts it.

This text is the head of that copy, and runs before any of poolmgr is imported. It uses only modules that
Python has built in, since nothing yet keeps an application's modules from shadowing the standard library.
"""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

TRAILER = 8  # the last bytes of the copy, which give the offset of its index


def stamp(path: str) -> tuple[int, int, int] | None:
    """Return a value that changes when the file is edited or replaced."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


class _Loader(SourceFileLoader):
    """Loads a module as it was when it was copied. While its file is unchanged, cached bytecode serves."""

    def __init__(self, name: str, path: str, fd: int, offset: int, size: int, copied: object) -> None:
        super().__init__(name, path)
        self._place = fd, size, offset
        self._copied = copied

    def get_code(self, fullname: str):  # type: ignore[no-untyped-def]
        try:
            code = super().get_code(fullname) if stamp(self.path) == self._copied else None
        except Exception:  # an installer may have replaced the file since that check
            code = None
        if code is None or stamp(self.path) != self._copied:
            code = compile(os.pread(*self._place), self.path, "exec", dont_inherit=True)
        return code


class _Finder:
    def __init__(self, fd: int) -> None:
        end = os.fstat(fd).st_size - TRAILER
        start = int.from_bytes(os.pread(fd, TRAILER, end))
        self._fd = fd
        self._folders, self._files = marshal.loads(os.pread(fd, end - start, start))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (folder := self._folders.get(name.partition(".")[0])) is None:
            return None
        stem = name.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._files:
                origin = f"{folder}/{file}"
                spec = ModuleSpec(name, _Loader(name, origin, self._fd, *self._files[file]), origin=origin)
                spec.has_location = True
                if file != f"{stem}.py":
                    spec.submodule_search_locations = [os.path.dirname(origin)]
                return spec
        raise ModuleNotFoundError(f"the poolmgr that this domain runs has no module {name!r}", name=name)


def install(fd: int) -> None:
    """From now on, import poolmgr's modules from the copy."""
    os.set_inheritable(fd, False)
    sys.meta_path.insert(0, _Finder(fd))


if __name__ == "__main__":
    install(int(sys.argv.pop(1)))
    from poolmgr.runtime import start

    start.main()
