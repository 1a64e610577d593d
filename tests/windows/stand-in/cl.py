"""The Linux half of the stand-in cl.exe and lib.exe: clang for the MSVC target, and MinGW's ar."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

Result = subprocess.CompletedProcess[bytes]

BANNER = b"Microsoft (R) C/C++ Optimizing Compiler Version 19.38.33130 for x64 (stand-in)\r\n"
CLANG = """/usr/bin/clang-14 --target=x86_64-pc-windows-msvc19.38.33130 -xc++ -std=c++17 -w -nostdinc -fno-exceptions
    -fno-threadsafe-statics -U__clang__ -U__llvm__ -fuse-line-directives""".split()
# cl keeps an unused static that is placed in a section, and CUDA registers kernels through one.
KEEP_SECTIONS = "-Dallocate(x)=allocate(x)) __attribute__((used)) __declspec("
DRIVE_C = os.path.dirname(os.getcwd())
REQUEST = os.path.abspath(sys.argv[1])
with open(REQUEST, encoding="utf-8") as request:
    PROGRAM, FOLDER, INCLUDE, TEMP, LONG_TEMP, *ARGS = request.read().split("\0")[:-1]


def unix(path: str) -> str:
    """The file that a Windows path names, in whatever letter case. Of short names, only TEMP's is known."""
    path = path.replace("/", "\\").replace(TEMP, LONG_TEMP).replace("\\", "/")
    if path[1:2] == ":":
        path = (DRIVE_C if path[0] in "cC" else "") + path[2:]
    else:
        path = DRIVE_C + path if path.startswith("/") else f"{unix(FOLDER)}/{path}"
    found = "/"
    for part in os.path.normpath(path).split("/"):
        if os.path.isdir(found) and not os.path.exists(os.path.join(found, part)):
            part = next((name for name in os.listdir(found) if name.lower() == part.lower()), part)
        found = os.path.join(found, part)
    return found


def windows(path: str) -> str:
    path = os.path.normpath(path)
    return ("C:" + path.removeprefix(DRIVE_C) if path.startswith(DRIVE_C) else "Z:" + path).replace("/", "\\")


def expand(arg: str) -> list[str]:
    """The words of a response file, by Microsoft's rules for quotes and backslashes."""
    if not arg.startswith("@"):
        return [arg]
    with open(unix(arg[1:]), "rb") as file:
        data = file.read()
    text = data.decode({b"\xff\xfe": "utf-16", b"\xef\xbb": "utf-8-sig"}.get(data[:2], "cp1252"))
    words = re.findall(r'(?:\\\\|\\"|"(?:\\\\|\\"|[^"])*"|[^\s"])+', text)
    return [re.sub(r'(\\*)"', lambda m: "\\" * (len(m[1]) // 2) + '"' * (len(m[1]) % 2), word) for word in words]


def run(command: list[str]) -> Result:
    return subprocess.run(command, capture_output=True, cwd=unix(FOLDER), timeout=100)


def lib(args: list[str]) -> Result:
    archive = next(unix(arg[5:]) for arg in args if arg[1:5].lower() == "out:")
    members = [unix(arg) for arg in args if arg[0] not in "-/" and unix(arg) != archive]
    return run(["/usr/bin/x86_64-w64-mingw32-ar", "qcs", archive, *members])


def translate(args: list[str]) -> tuple[list[str], list[str], str | None]:
    """clang's flags, the sources and the output."""
    flags, sources, output, rest = [], [], None, iter(args)
    for arg in rest:
        option = arg[1:]
        if arg[0] not in "-/":
            sources.append(arg)
        elif option in ("E", "P", "EP", "c"):
            flags += {"EP": ["-E", "-P"], "c": ["-c", KEEP_SECTIONS]}.get(option, ["-E"])
        elif option == "O2":
            flags.append("-O2")
        elif option.startswith("FI"):
            flags += ["-include", option[2:] or next(rest)]
        elif option.startswith(("Fo", "Fi")):
            output = unix(option[2:].lstrip(":") or next(rest))
        elif option.startswith("I"):
            flags.append("-I" + unix(option[1:] or next(rest)))
        elif option.startswith(("D", "U")):
            # The device link's stub includes the files that these two defines name.
            named = r'^((?:FATBIN|REGISTERLINKBINARY)FILE=)"(.*)"$'
            flags.append("-" + option[0] + re.sub(named, lambda m: f'{m[1]}"{unix(m[2])}"', option[1:] or next(rest)))
    return flags + ["-isystem" + unix(folder) for folder in INCLUDE.split(";") if folder], sources, output


def with_windows_markers(text: bytes, source: str) -> bytes:
    """Preprocessed text with line markers as cl writes them."""
    markers = {unix(source).encode(): source}

    def marker(match: re.Match[bytes]) -> bytes:
        path = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), match[2])
        if path.startswith(b"<"):
            return b""
        if path not in markers:
            markers[path] = windows(os.path.join(unix(FOLDER), path.decode()))
        return b'#line %s "%s"' % (match[1], markers[path].replace("\\", "\\\\").encode())

    return re.sub(rb'(?m)^#line (\d+) "(.*)"$', marker, text).replace(b"\n", b"\r\n")


@contextmanager
def ansi_names(source: str) -> Iterator[None]:
    """nvcc's temporary files include each other by names in the ANSI code page, which clang takes as bytes."""
    folder, prefix = os.path.dirname(source), os.path.basename(source).split(".")[0][: len("tmpxft_00000000")]
    names = [name for name in os.listdir(folder) if name.startswith(prefix) and not name.isascii()]
    links = {os.fsencode(folder) + b"/" + name.encode("cp1252"): name for name in names}
    for link, name in links.items():
        os.symlink(name, link)
    yield
    for link in links:
        os.remove(link)


def cl(args: list[str]) -> Result:
    flags, sources, output = translate(args)
    if not sources:
        return Result([], 0, b"", BANNER)
    [source] = sources
    # cl prints the name of each source that it reads.
    name = re.split(r"[\\/]", source)[-1].encode("cp1252", "replace") + b"\r\n"
    if "-E" not in flags:
        with ansi_names(unix(source)):
            done = run([*CLANG, *flags, unix(source), *(["-o", output] if output else [])])
        return Result([], done.returncode, name, done.stderr)
    done = run([*CLANG, *flags, unix(source)])
    text = with_windows_markers(done.stdout, source)
    if output:
        write(output, text)
    return Result([], done.returncode, b"" if output else text, name + done.stderr)


def write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def main() -> None:
    try:
        tool = lib if PROGRAM.lower().endswith("lib.exe") else cl
        done = tool([word for arg in ARGS for word in expand(arg)])
    except Exception as error:
        done = Result([], 1, b"", f"stand-in: {error!r} for {ARGS}\n".encode())
    write(f"{REQUEST}.out", done.stdout)
    write(f"{REQUEST}.err", done.stderr)
    write(f"{REQUEST}.partial", str(done.returncode).encode())
    os.rename(f"{REQUEST}.partial", f"{REQUEST}.status")


main()
