#!/bin/bash
# Makes the task's starting state in the working directory, from whichever inputs lie beside this script.
set -euo pipefail
[ "$PWD" != / ] || cd /testbed
repository=$PWD
each() { if [ -f "/setup/$1" ]; then cat "/setup/$1"; fi; }

for python in /usr/local/bin/python3 /usr/bin/python3 /opt/miniconda3/bin/python3 python3 ""; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && break
done
if [ -z "$python" ] || ! command -v git >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends git ca-certificates $([ -n "$python" ] || echo python3)
fi
mkdir -p /opt/envhub
ln -s "$(command -v "${python:-/usr/bin/python3}")" /opt/envhub/python
git config --system --add safe.directory "$repository"

if [ "${1:-}" = --venv ]; then "$python" -m venv --system-site-packages /opt/venv; fi
if [ -f /setup/requirements.txt ]; then python -m pip install --no-cache-dir -r /setup/requirements.txt; fi

if [ -f /setup/source.tar ]; then
    tar -xf /setup/source.tar
elif [ -f /setup/pypi ]; then
    release=$(head -1 /setup/pypi)
    python -m pip download --no-cache-dir --no-deps --no-binary "${release%%==*}" -d /setup/release "$release"
    python -c 'import shutil, sys; shutil.unpack_archive(sys.argv[1], "/setup/unpacked")' /setup/release/*
    cp -a /setup/unpacked/*/. .
elif [ -f /setup/git ]; then
    git clone -q --no-checkout -- "$(head -1 /setup/git)" /setup/clone
    git -C /setup/clone checkout -q "$(tail -1 /setup/git)"
    cp -a /setup/clone/. .
fi

if [ -f /setup/setup-command.sh ]; then bash /setup/setup-command.sh; fi
if [ -f /setup/bug.patch ]; then git apply --whitespace=nowarn /setup/bug.patch; fi

# The verifier puts these files back as they are now. What it brings itself need not stay in the image.
each hidden | while read -r hidden; do each supplied | awk -v at="$hidden/" 'index($0, at) == 1'; done |
    xargs -r -d '\n' rm -f --
each restored | while read -r path; do if [ -e "$path" ]; then echo "$path"; fi; done |
    tar -cf /opt/envhub/pristine.tar --verbatim-files-from -T -
each hidden | xargs -r -d '\n' rm -rf --

# Later commits and old bytecode could both give the fix away.
find . \( -name site-packages -o -name node_modules \) -prune -o \
    \( -name .git -o -name __pycache__ \) -prune -exec rm -rf {} +
git init -q
echo /.venv/ >.git/info/exclude
git add -A
git -c user.name=envhub -c user.email=envhub@localhost commit -q --allow-empty -m 'Starting state'
echo "$repository" >/opt/envhub/repository
rm -rf /setup
