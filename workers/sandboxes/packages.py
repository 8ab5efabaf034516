"""Python packages, found where the worker's pip is configured to look. No package's code runs here."""

import ast
import hashlib
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from html import unescape
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import httpx
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envhub.domain.errors import BuildError

PLACES = ("index-url", "extra-index-url", "find-links", "constraint", "cert", "client-cert")
OPTIONS = (*PLACES, "no-index", "trusted-host", "proxy", "timeout", "default-timeout", "retries")
NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "requests_ca_bundle")
SOURCE_RELEASE = re.compile(r"(.+)-([^-]+)\.(?:tar\.gz|tgz|tar\.bz2|tar\.xz|zip)")
MAX_DOWNLOAD = 2 << 30


def run_pip(*arguments: str, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-I", "-m", "pip", *arguments]
    env = os.environ | {"COLUMNS": "1000", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
    try:
        return subprocess.run(command, capture_output=True, text=True, env=env, cwd=folder, timeout=1800)
    except subprocess.TimeoutExpired:
        raise BuildError(f"pip {arguments[0]} took more than half an hour.") from None


def pip_options() -> dict[str, str]:
    return _pip_options(tuple(sorted(item for item in os.environ.items() if item[0].startswith("PIP_"))))


@lru_cache(maxsize=1)
def _pip_options(_variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    listed = re.findall(r"^(\S+?)\.([\w-]+)=(.*)$", run_pip("config", "list").stdout, re.MULTILINE)
    return {
        name: " ".join(ast.literal_eval(value).split()) if name != "cert" else ast.literal_eval(value)
        for wanted in ("global", "install", ":env:")
        for section, name, value in listed
        if section == wanted and name in OPTIONS
    }


def pip_environment() -> dict[str, str]:
    """The variables that make the pip of a build sandbox look where the worker's does."""
    network = {name: value for name, value in os.environ.items() if name.lower() in NETWORK_VARIABLES}
    return network | {f"PIP_{name.upper().replace('-', '_')}": value for name, value in pip_options().items()}


def pip_paths() -> list[Path]:
    """The certificates, constraints and local indexes that `pip_environment` names."""
    words = [word for value in pip_environment().values() for word in (value, *value.split())]
    paths = {Path(unquote(word.removeprefix("file://"))) for word in words}
    paths = {path for path in paths if path.is_absolute() and os.path.exists(path)}
    return sorted(paths.union(*map(_linked_from, paths)))


def _linked_from(index: Path) -> set[Path]:
    """A local index often keeps its files in a folder beside it. A sample of its pages tells which."""
    pages = islice(index.glob("*/index.html"), 200)
    files = [_local(link) for page in pages for link in _anchors(page.read_text(), page.as_uri())[:1]]
    files += [file.resolve() for file in islice(index.glob("*/*"), 200) if file.is_symlink()]
    outside = [file for file in files if not file.is_relative_to(index) and file.is_file()]
    return {
        index.parent / file.relative_to(index.parent).parts[0]
        if file.is_relative_to(index.parent)
        else file.parent
        for file in outside
    }


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "****@", text)


def download_source_release(requirement: str, folder: Path) -> Path:
    """pip itself would run the release's build backend just to learn its name."""
    try:
        wanted = Requirement(requirement)
    except InvalidRequirement:
        raise BuildError(f"{requirement!r} is not of the form NAME==VERSION.") from None
    options = pip_options()
    context = ssl.create_default_context(cafile=options["cert"]) if "cert" in options else True
    try:
        with httpx.Client(
            verify=context, proxy=options.get("proxy"), follow_redirects=True, timeout=120
        ) as client:
            releases = {
                version: link for link in _links(client, wanted.name) if (version := _version(link, wanted))
            }
            if not releases:
                raise BuildError(f"The package index has no source release of {requirement}.")
            return _download(client, releases[max(releases)], folder)
    except httpx.HTTPError as error:
        raise BuildError(without_credentials(f"Cannot download {requirement}: {error}")) from error


def _links(client: httpx.Client, name: str) -> Iterator[str]:
    options = pip_options()
    pages = options.get("find-links", "").split()
    if options.get("no-index", "no").lower() in ("no", "false", "0", "off"):
        indexes = [options.get("index-url") or _default_index(), *options.get("extra-index-url", "").split()]
        pages += [f"{index.rstrip('/')}/{canonicalize_name(name)}/" for index in indexes]
    for page in pages:
        if urlsplit(page).scheme in ("http", "https"):
            answer = client.get(page, headers={"Accept": "text/html"})
            if answer.status_code != 404:
                yield from _anchors(answer.raise_for_status().text, str(answer.url))
        elif (index := _local(page) / "index.html").is_file():
            yield from _anchors(index.read_text(), index.absolute().as_uri())
        else:
            yield from (file.absolute().as_uri() for file in _local(page).glob("*"))


def _anchors(page: str, base: str) -> list[str]:
    return [urljoin(base, unescape(link)) for link in re.findall(r"""href=["']([^"']+)""", page)]


def _local(link: str) -> Path:
    return Path(unquote(urlsplit(link).path))


@lru_cache(maxsize=1)
def _default_index() -> str:
    if found := re.search(
        r"--index-url .*?\(default (\S+?)\)", run_pip("download", "--help").stdout, re.DOTALL
    ):
        return found[1]
    raise BuildError("pip does not say which package index it uses. Set PIP_INDEX_URL.")


def _version(link: str, wanted: Requirement) -> Version | None:
    named = SOURCE_RELEASE.fullmatch(_local(link).name)
    if not named or canonicalize_name(named[1]) != canonicalize_name(wanted.name):
        return None
    try:
        return Version(named[2]) if Version(named[2]) in wanted.specifier else None
    except InvalidVersion:
        return None


def _download(client: httpx.Client, link: str, folder: Path) -> Path:
    (url, fragment), path = urldefrag(link), folder / _local(link).name
    if url.startswith("file:"):
        path.write_bytes(_local(url).read_bytes())
    else:
        with (
            client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as answer,
            path.open("wb") as file,
        ):
            for chunk in answer.raise_for_status().iter_raw():
                if file.tell() > MAX_DOWNLOAD:
                    raise BuildError(f"{path.name} is larger than 2 GB.")
                file.write(chunk)
    algorithm, _, expected = fragment.partition("=")
    if algorithm in hashlib.algorithms_guaranteed:
        with path.open("rb") as stored:
            if hashlib.file_digest(stored, algorithm).hexdigest() != expected:
                raise BuildError(f"{path.name} does not have the checksum that the index gives.")
    return path


def download_wheels(requirements: Sequence[str], python: str, platforms: Sequence[str], folder: Path) -> str:
    """Fill `folder` for an install without a network. Returns what stood in the way, if anything did."""
    if others := [line for line in requirements if not _is_plain(line)]:
        return f"{others[0]!r} is not a package's name and version."
    wanted = list(requirements)
    target = [f"--python-version={python}", *(f"--platform={platform}" for platform in platforms)]
    while wanted:
        done = run_pip("download", "--only-binary=:all:", "--dest=.", *target, *wanted, folder=folder)
        if done.returncode == 0:
            break
        lacking = re.search(r"No matching distribution found for ([\w.-]+)", done.stderr)
        name = canonicalize_name(lacking[1]) if lacking else ""
        unbuilt = [line for line in wanted if canonicalize_name(Requirement(line).name) == name]
        if not unbuilt or name in ("setuptools", "wheel"):
            return without_credentials(done.stderr.strip()[-2000:])
        try:
            download_source_release(unbuilt[0], folder)
        except BuildError as error:
            return str(error)
        wanted = [*(line for line in wanted if line not in unbuilt), "setuptools", "wheel"]
    return ""


def _is_plain(requirement: str) -> bool:
    """A URL, a path or an option would make pip build what it names, even with --only-binary."""
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        return False
    return parsed.url is None and not re.search(
        r"\.(whl|zip|tar|[gx]z|bz2|t[gbxl]z|lz|lzma)$", parsed.name, re.I
    )
